"""What every fitted model says about itself, and what it may answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, runtime_checkable

from manyfit._checks import check_choice
from manyfit._table.levels import Levels
from manyfit._table.schema import Schema
from manyfit._table.task_index import UNSEEN_RULES, TaskIndex
from manyfit._typing import Array, Floats, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.linear import LinearPredictor

Role = Literal["task", "factor", "time", "exposure", "trials", "number", "category", "text"]


@dataclass(frozen=True)
class Column:
    """A column of X. Those of an array are called x0, x1 and so on."""

    name: str
    role: Role
    levels: Levels | None = None  # of a task, a factor or a category
    may_be_empty: bool = False


@dataclass(frozen=True, kw_only=True)
class Predictor(ABC):
    """It is made anew for each call of an estimator, so what is cached belongs in its parts."""

    estimator: str = "the model"  # the name of the estimator's class
    unseen: str = "warn"  # what to do about a task that fit did not see
    typos: str = "auto"  # and about far values among rows that it learns later
    origin: dict[str, Any] = field(
        default_factory=dict
    )  # the command's record of the training file

    def __post_init__(self) -> None:
        check_choice("unseen", self.unseen, UNSEEN_RULES)

    def serving(self, estimator: str, attributes: Mapping[str, Any]) -> Self:
        """With the name and the present settings of the estimator that has these attributes."""
        origin = attributes.get("_origin", {})
        rules = {"unseen": attributes["unseen"], "typos": attributes.get("typos", "auto")}
        return replace(self, estimator=estimator, origin=origin, **rules)

    @property
    @abstractmethod
    def columns(self) -> list[Column]:
        """In the order of fit."""

    @property
    @abstractmethod
    def has_names(self) -> bool:
        """Whether X had column names."""

    @property
    @abstractmethod
    def tasks(self) -> TaskIndex: ...

    @property
    def classes(self) -> Array | None:
        """None for a regressor."""
        return None

    @property
    def has_log_link(self) -> bool:
        """Whether it is a regression whose terms multiply, as those of a count do."""
        return False

    @property
    def is_wide(self) -> bool:
        """Whether y had a column a task. Every answer then has an axis of tasks after the rows."""
        return False

    @property
    def targets(self) -> list[str | int]:
        """The names or positions of a wide y's columns; none after a plain y."""
        return self.tasks.labels.tolist() if self.is_wide else []

    @property
    def by_task_weights(self) -> "LinearPredictor | None":
        """The model as one vector of weights for each task, if that is all that it is."""
        return None

    @property
    def methods(self) -> frozenset[str]:
        """The names of the methods that this model answers, `predict` aside."""
        return frozenset()

    @abstractmethod
    def predict(self, X: UserTable) -> Array: ...

    def predict_interval(self, X: UserTable, coverage: float = 0.9) -> Floats:
        raise self._lacks("intervals")

    def predict_proba(self, X: UserTable) -> Floats | list[Floats]:
        raise self._lacks("probabilities")

    def decision_function(self, X: UserTable) -> Floats:
        raise self._lacks("scores for classes")

    def predict_subcategory(self, X: UserTable) -> Array:
        raise self._lacks("subcategories")

    def _lacks(self, what: str) -> ValueError:
        return ValueError(f"This {self.estimator} gives no {what}.")


@runtime_checkable
class Fitted(Protocol):
    def __manyfit_predictor__(self) -> Predictor: ...


def predictor_of(model: object) -> Predictor:
    """The predictor of a fitted estimator. It shares the estimator's arrays."""
    if isinstance(model, Predictor):
        return model
    if not isinstance(model, Fitted):
        raise TypeError(f"A {type(model).__name__} is not an estimator of manyfit's.")
    return model.__manyfit_predictor__()


def schema_columns(schema: Schema, id_levels: list[Levels]) -> list[Column]:
    ids, imputes = dict(zip(schema.task_columns, id_levels, strict=False)), schema.fill is not None
    return [
        Column(schema.name(j), "task", ids[j])
        if j in ids
        else Column(schema.name(j), "exposure")
        if j == schema.exposure
        else Column(schema.name(j), "category", schema.categories[j], imputes)
        if j in schema.categories
        else Column(schema.name(j), "number", None, imputes)
        for j in range(schema.n_columns)
    ]
