"""manyfit adapt and manyfit update, which differ in what becomes of a known task's old rows."""

from manyfit._app.cli import console, saved, tables
from manyfit._app.cli.options import Reading
from manyfit._app.cli.results import save
from manyfit._app.cli.roles import read_weights
from manyfit._app.files.reading import spellings
from manyfit._app.files.sheet import count
from manyfit._checks import preview
from manyfit._estimators.base import set_origin
from manyfit._loading import load
from manyfit._predictors import predictor_of

_REMEDIES = {
    "adapt": "fit it again on all rows",
    "update": "use manyfit adapt, or a model of manyfit auto",
}


def run(
    *, verb: str, model: str, file: str, output: str, target: tuple[str, ...], weight: str | None,
    reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    tables.check_outputs([output], [model, file])
    estimator = load(model)
    before = predictor_of(estimator)
    if not hasattr(estimator, verb):
        raise ValueError(f"A {before.estimator} cannot {verb}; {_REMEDIES[verb]}.")
    sheet, X, y = saved.read_labelled(before, file, reading, target)
    weights = {} if weight is None else {"sample_weight": read_weights(sheet, weight)}
    estimator = getattr(estimator, verb)(X, y, **weights)
    after, ids = predictor_of(estimator), saved.id_names(before)[: len(before.tasks.levels)]
    added = len(after.tasks) - len(before.tasks)
    if before.is_wide and not ids:
        added = len(after.targets) - len(before.targets)
    known = (X.select(ids).n_unique() if ids else y.width if before.is_wide else 1) - added
    again = (
        f", and fitted {known:,} anew on these rows alone"
        if verb == "adapt"
        else f", and updated {known:,}"
    )
    if ids and (targets := [name for name in after.targets if name not in before.targets]):
        console.note(f"Added {preview(targets)} to the targets.")
    console.note(
        f"Added {count(added, 'task')} from {count(X.height, 'row')}{again if known else ''}."
    )
    if origin := before.origin:
        if "spellings" in origin:
            origin = origin | {"spellings": spellings(sheet)}
        set_origin(estimator, origin | {"notes": origin.get("notes", []) + console.notes()})
    save(estimator, output, as_json)
