"""manyfit certify."""

from dataclasses import asdict

from manyfit import bounds
from manyfit._cli import console
from manyfit._cli.options import Reading
from manyfit._cli.saved import Saved


def run(
    *, model: str, file: str, target: tuple[str, ...], held_out: bool, delta: float,
    y_range: tuple[float, float] | None, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    saved = Saved.load(model)
    _, X, y = saved.labelled(saved.read(file, reading), target)
    certificate = bounds.certify(
        saved.estimator, X, y, held_out=held_out, delta=delta, y_range=y_range
    )
    if as_json:
        console.say_json(asdict(certificate))
    else:
        console.say(console.in_flags(str(certificate)))
