"""The next periods of every task, from a model that was fitted with a time."""

from typing import TYPE_CHECKING

from manyfit._checks import Message, Option, check_share
from manyfit._predictors.outlook import Outlook
from manyfit._table.levels import as_text
from manyfit._typing import Array, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor


def future_rows(predictor: "RolePredictor", horizon: int, future: UserTable) -> UserTable:
    return _frame(predictor, _outlook(predictor).rows(predictor.roles, horizon, future), {})


def forecast(
    predictor: "RolePredictor", horizon: int, future: UserTable, coverage: float
) -> UserTable:
    check_share("coverage", coverage)
    outlook, roles = _outlook(predictor), predictor.roles
    columns = outlook.rows(roles, horizon, future)
    X = dict(zip(roles.schema.names or columns, columns.values(), strict=True))
    answers = {"prediction": predictor.predict(X)}
    if predictor.classes is None:
        answers["lower"], answers["upper"] = predictor.predict_interval(X, coverage).T
    else:
        names = (f"probability_{as_text(label)}" for label in predictor.classes)
        answers |= zip(names, predictor.predict_proba(X).T, strict=True)
    named = [j for ids in roles.groupings if ids.role != "category" for j in ids.columns]
    return _frame(predictor, {j: columns[j] for j in [*named, *roles.time_columns]}, answers)


def _outlook(predictor: "RolePredictor") -> Outlook:
    if predictor.outlook is not None:
        return predictor.outlook
    if predictor.roles.time is None:
        raise ValueError(
            Message("A forecast needs a model that was fitted with ", Option("time"), ".")
        )
    raise ValueError(
        Message(
            "This model does not hold its table's calendar, since an older release or a cluster "
            "fitted it; fit it anew, or call ", Option("predict"), " on rows of the future.",
        )
    )  # fmt: skip


def _frame(
    predictor: "RolePredictor", columns: dict[int, Array], answers: dict[str, Array]
) -> UserTable:
    from manyfit._table.frames import make_frame

    schema = predictor.roles.schema
    cells = [*columns.values(), *answers.values()]
    cells = [own.tolist() if own.dtype == object else own for own in cells]
    return make_frame([*map(schema.name, columns), *answers], cells, schema.library)
