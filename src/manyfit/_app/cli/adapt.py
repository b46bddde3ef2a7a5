"""manyfit adapt."""

from manyfit._app.cli import console, tables
from manyfit._app.cli.fit import save
from manyfit._app.cli.options import Reading
from manyfit._app.cli.saved import Saved
from manyfit._app.cli.training import read_weights
from manyfit._app.files.sheet import count


def run(
    *, model: str, file: str, output: str, target: tuple[str, ...], weight: str | None,
    reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    tables.check_outputs([output], [model, file])
    saved = Saved.load(model)
    if not hasattr(saved.estimator, "adapt"):
        raise ValueError(
            f"A {type(saved.estimator).__name__} cannot take new tasks; fit it again on all rows."
        )
    sheet, X, y = saved.labelled(saved.read(file, reading), target)
    weights = {} if weight is None else {"sample_weight": read_weights(sheet, weight)}
    adapted = saved.estimator.adapt(X, y, **weights)
    added = Saved(adapted).n_tasks - saved.n_tasks
    ids = saved.id_names[:1] if saved.is_completion else saved.id_names
    n_tasks = X.select(ids).n_unique() if ids else y.width if saved.is_wide else 1
    again = f", and fitted {n_tasks - added:,} anew on these rows alone" if n_tasks > added else ""
    console.note(f"Added {count(added, 'task')} from {count(X.height, 'row')}{again}.")
    if saved.origin:
        adapted._origin = saved.origin | {"notes": saved.origin.get("notes", []) + console.notes()}
    save(adapted, output, as_json)
