"""manyfit demo."""

import numpy as np

from manyfit import MultiTaskRegressor, datasets, sharing
from manyfit._app.cli import console, tables
from manyfit.model_selection import split_within_tasks

_ROWS_TO_LEARN_FROM = 4
_CREDIT = "Data: the Gapminder Foundation (gapminder.org, CC BY), in Jennifer Bryan's excerpt."


def run(*, report: str | None, as_json: bool) -> None:
    tables.check_outputs([report], [])
    X, y = datasets.load_gapminder(return_X_y=True)
    X_train, X_test, y_train, y_test = split_within_tasks(
        X, y, task="country", train_size=_ROWS_TO_LEARN_FROM
    )
    console.status("Fitting three models. The very first run also compiles, which takes longer.")
    kinds = {"separate": sharing.Independent(), "pooled": sharing.Pooled(), "shared": "auto"}
    errors = {}
    for name, kind in kinds.items():
        model = MultiTaskRegressor("country", kind, verbose=console.shows_progress())
        predicted = model.fit(X_train, y_train).predict(X_test)
        errors[name] = float(np.sqrt(np.mean((predicted - y_test) ** 2)))
    if as_json:
        console.say_json({"rmse": errors, "n_tasks": len(model.tasks_), "credit": _CREDIT})
    else:
        _say_errors(errors, len(model.tasks_), len(y_test))
    if report is not None:
        from manyfit._app.report import write_report
        from manyfit._app.report.subject import Subject

        write_report(report, Subject(model, X_train, y_train, None, "life_expectancy"))


def _say_errors(errors: dict[str, float], n_tasks: int, n_held_out: int) -> None:
    console.say(
        f"Life expectancy in {n_tasks} countries, from the year, population and income.\n"
        f"Each country has {_ROWS_TO_LEARN_FROM} rows to learn from; the other {n_held_out:,} rows "
        "are held out.\n"
    )
    meanings = ("a model for each country", "one model for all", "manyfit's default")
    console.say_table(
        ["model", "held-out RMSE (years)"],
        [
            [f"{name:10}{meaning}", f"{error:.2f}"]
            for (name, error), meaning in zip(errors.items(), meanings, strict=True)
        ],
    )
    changes = [errors["shared"] / errors[name] - 1 for name in ("separate", "pooled")]
    console.say(
        f"\nSharing changes the error by {changes[0]:+.0%} against separate models and "
        f"{changes[1]:+.0%} against the pooled one.\n{_CREDIT}\n\n"
        "Next: manyfit fit FILE --task COLUMN --target COLUMN -o model.manyfit --report report.html"
    )
