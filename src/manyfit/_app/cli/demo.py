"""manyfit demo."""

from importlib.resources import as_file, files

from manyfit._app.cli import auto, console, results, summary, tables
from manyfit._app.cli.options import Auto, Reading, Roles

_ROLES = Roles(task=("country",), target=("lifeExp",), factor=("continent",), time=("year",))
_FLAGS = "--task country --target lifeExp --factor continent --time year"
_CREDIT = "Data: the Gapminder Foundation (gapminder.org, CC BY), in Jennifer Bryan's excerpt."


def run(*, report: str | None, as_json: bool) -> None:
    tables.check_outputs([report], [])
    console.status(f"Running manyfit auto gapminder.csv {_FLAGS}")
    console.status("The very first run also compiles, which takes longer.")
    with as_file(files("manyfit.datasets") / "gapminder.csv") as path:
        estimator, rows = auto.configure(str(path), _ROLES, None, Auto(), Reading())
    auto.fit(estimator, rows)
    if as_json:
        held = estimator.held_out_
        errors = {
            "shared" if name == "model" else name: ((guess - rows.y[held.rows]) ** 2).mean() ** 0.5
            for name, guess in held.predictions.items()
        }
        console.say_json({"rmse": errors, "n_tasks": len(estimator.tasks_), "credit": _CREDIT})
    else:
        summary.say_summary(estimator)
        console.say(
            f"\n{_CREDIT}\nNext: manyfit auto FILE --task COLUMN --target COLUMN -o model.manyfit "
            "--report report.html"
        )
    if report is not None:
        console.notes().append(_CREDIT)
        results.write_report(report, estimator, rows)
