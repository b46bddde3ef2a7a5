"""What a model of a table with roles answers: predictions, intervals, effects and explanations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from manyfit._checks import Message, Option, check_share, preview
from manyfit._model.likelihoods import Ordinal
from manyfit._model.matrices import row_chunks
from manyfit._model.model import Model
from manyfit._model.predictive import Predictive
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.effects import Effects
from manyfit._predictors import distribution, forecast
from manyfit._predictors.base import Column, Predictor, Role
from manyfit._predictors.outlook import Outlook
from manyfit._predictors.summary import Summary
from manyfit._table.levels import as_text
from manyfit._table.roles import Key, Roles
from manyfit._table.table import Table, as_table
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, Floats, Ints, RandomState, UserTable


@storable("role_predictor")
@dataclass(frozen=True)
class RolePredictor(Predictor):
    roles: Roles
    model: Model
    labels: Array | None  # of the classes
    sizes: list[Ints]  # for each grouping, the rows of each level
    weight_unit: float  # the sample weight of one independent row
    covariance: Floats | None  # of the shared weights and the likelihood's parameters, if linear
    is_plain: bool
    summary: Summary
    outlook: Outlook | None = None

    @property
    def columns(self) -> list[Column]:
        roles = self.roles
        kinds: dict[int, tuple[Role, object]] = {}
        kinds |= {f.column: ("category", f.levels) for f in roles.features if f.levels is not None}
        if roles.time is not None:
            kinds[roles.time] = "time", None
        if roles.exposure is not None:
            kinds[roles.exposure] = "exposure", None
        for ids in reversed(roles.groupings):
            kinds |= {
                j: (ids.role, own) for j, own in zip(ids.columns, ids.index.levels, strict=True)
            }
        pairs = [kinds.get(j, ("number", None)) for j in range(roles.schema.n_columns)]
        return [
            Column(roles.schema.name(j), role, levels, role not in ("task", "time", "exposure"))  # type: ignore[arg-type]
            for j, (role, levels) in enumerate(pairs)
        ]

    @property
    def has_names(self) -> bool:
        return self.roles.schema.names is not None

    @property
    def tasks(self) -> TaskIndex:
        if self.roles.has_task:
            return self.roles.groupings[0].index
        return TaskIndex.find([np.zeros(1, int)])[0]

    @property
    def classes(self) -> Array | None:
        return self.labels

    @property
    def has_log_link(self) -> bool:
        return self.labels is None and self.model.likelihood.link == "log"

    @property
    def methods(self) -> frozenset[str]:
        own = (
            ["predict_interval", "predict_quantiles", "sample", "predict_total"]
            if self.labels is None
            else ["predict_proba", "decision_function"]
        )
        own += [] if self.roles.time is None else ["forecast", "future_rows"]
        return frozenset([*own, "explain", "effects"])

    def read(self, table: Table) -> Inputs:
        return self.roles.read(table, self.roles.schema.align(table, self.estimator), self.unseen)

    def predict(self, X: UserTable) -> Array:
        mean = self.model.mean(self.read(as_table(X)))
        return mean[:, 0] if self.labels is None else self.labels[mean.argmax(axis=1)]

    def predict_interval(self, X: UserTable, coverage: float = 0.9) -> Floats:
        if self.labels is not None:
            return super().predict_interval(X)
        check_share("coverage", coverage)
        return Predictive(self.model, self.read(as_table(X))).interval(coverage)

    def predict_quantiles(self, X: UserTable, quantiles: Sequence[float]) -> Floats:
        return distribution.predict_quantiles(self, X, quantiles)

    def sample(self, X: UserTable, n: int = 1000, random_state: RandomState = None) -> Floats:
        return distribution.sample(self, X, n, random_state)

    def predict_total(self, X: UserTable, by: UserTable = None, coverage: float = 0.9) -> UserTable:
        return distribution.predict_total(self, X, by, coverage)

    def forecast(self, horizon: int, future: UserTable = None, coverage: float = 0.9) -> UserTable:
        return forecast.forecast(self, horizon, future, coverage)

    def future_rows(self, horizon: int, future: UserTable = None) -> UserTable:
        return forecast.future_rows(self, horizon, future)

    def predict_proba(self, X: UserTable) -> Floats:
        if self.labels is None:
            raise self._lacks("probabilities")
        return self.model.mean(self.read(as_table(X)))

    def decision_function(self, X: UserTable) -> Floats:
        logs = np.log(self.predict_proba(X).clip(min=1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def explain(self, X: UserTable, label: object = None) -> UserTable:
        table, schema = as_table(X), self.roles.schema
        inputs = self.read(table)
        width = self.model.intercepts.shape[1] * (inputs.design.shape[1] + schema.n_columns)
        chunks = row_chunks(len(inputs), width // 8)
        parts = np.vstack([self._parts(inputs.take(rows), label) for rows in chunks])
        names = ["baseline", *map(schema.name, range(schema.n_columns))]
        return table.beside(_frame(names, list(parts.T), table.own_library))

    def _parts(self, inputs: Inputs, label: object) -> Floats:
        """The baseline, then a part for each column of X."""
        roles, parts, mean = self.roles, self.model.explain(inputs), self.model.mean(inputs)
        rows, output = np.arange(len(inputs)), np.zeros(len(inputs), int)
        if parts.baseline.shape[1] > 1:
            output += mean.argmax(axis=1) if label is None else self._class_position(label)
        out = np.zeros((roles.schema.n_columns + 1, len(inputs)))
        out[0] = parts.baseline[rows, output] + parts.design[rows, output, 0]
        np.add.at(out, [f.column + 1 for f in roles.features], parts.values[rows, output].T)
        np.add.at(out, roles.term_columns() + 1, parts.design[rows, output, 1:].T)
        for ids, part in zip(roles.groupings, parts.levels[rows, output].T, strict=True):
            out[ids.columns[-1] + 1] += part
        if roles.time is not None:
            out[roles.time + 1] += parts.time[rows, output]
        if roles.exposure is not None:
            out[roles.exposure + 1] += inputs.offset
        # Averaging over what is unknown of the effects moves the link a little.
        link = self.model.likelihood.link_of_mean(mean)
        if link is not None:
            is_owned = bool(roles.groupings) and link.shape[1] == 1
            owner = roles.groupings[0].columns[-1] + 1 if is_owned else 0
            out[owner] += link[rows, output] - out.sum(axis=0)
        return out.T

    def _class_position(self, label: object) -> int:
        assert self.labels is not None
        known = self.labels.tolist()
        if label not in known:
            raise ValueError(f"label={label!r} is not a class; the classes are {preview(known)}.")
        return known.index(label)

    def effects(
        self, of: Key | None = None, coverage: float = 0.9, centered: bool = False,
        at: UserTable | None = None,
    ) -> UserTable:  # fmt: skip
        """With rows `at`, a level has one effect, its intercept at the mean of its own rows."""
        g = self._grouping(of)
        term = self.model.effects(g, self.roles.design.width)
        names, matrix = self._in_users_units(term, centered or at is not None)
        common = 0.0 if self.is_plain else ((_common_error(term) @ matrix) * matrix).sum(axis=2)
        if at is not None:
            inputs, sums = self.read(as_table(at)), np.zeros((len(term.mean) + 1, len(term.basis)))
            np.add.at(sums, inputs.levels[:, g], term.columns(inputs))
            counts = np.bincount(inputs.levels[:, g] + 1, minlength=len(sums))[1:, None]
            matrix = (sums[:-1] / counts.clip(min=1))[:, None, :, None]
        estimate = (term.mean[:, :, None] @ matrix)[:, :, 0]
        variance = ((term.covariance @ matrix) * matrix).sum(axis=2) + common
        variance = variance[..., : estimate.shape[2]]
        level, output, place = np.indices(estimate.shape).reshape(3, -1)
        columns = {"level": self.roles.level_labels(g)[level], "term": np.array(names)[place]}
        columns |= self._class_column(output) | _estimates(estimate, variance, coverage)
        columns["n_rows"] = self.sizes[g][level]
        return _frame(list(columns), list(columns.values()), self.roles.schema.library)

    def shared_effects(self, coverage: float = 0.9) -> UserTable:
        if self.covariance is None:
            raise ValueError(
                Message(
                    "The shared part of this model may hold trees, which have no weights to list; "
                    "fit with ", Option("shared", "linear"), ", or read it with ",
                    Option("explain"), ".",
                )
            )  # fmt: skip
        model, likelihood, width = self.model, self.model.likelihood, self.roles.design.width
        coef = sum(np.asarray(term.shared_weights()) for term in model.anchor_terms)
        # A column that only follows the time has no weight of its own beside a drift.
        order = self._term_order(np.arange(width))
        if model.last_time is not None:
            order = order[self.covariance[0, order, order] > 0]
        names, matrix = (
            np.array(self.roles.term_names())[order].tolist(),
            self.roles.design.to_user()[:, order],
        )
        estimate = coef @ matrix
        matrix = np.pad(matrix, [(0, self.covariance.shape[1] - width), (0, 0)])
        if isinstance(likelihood, Ordinal):  # its thresholds take the intercept's place
            assert self.labels is not None
            labels, count = list(map(as_text, self.labels)), len(likelihood.thresholds)
            steps = np.triu(np.ones((count, count)))[1:] * np.array(likelihood.gaps)[:, None]
            thresholds = np.vstack([np.zeros((width, count)), steps]) - matrix[:, :1]
            names = [f"{a}|{b}" for a, b in pairwise(labels)] + names[1:]
            estimate = np.hstack([likelihood.thresholds - estimate[:, :1], estimate[:, 1:]])
            matrix = np.hstack([thresholds, matrix[:, 1:]])
        variance = ((self.covariance @ matrix) * matrix).sum(axis=1)
        output, place = np.indices(estimate.shape).reshape(2, -1)
        columns = {"term": np.array(names)[place]} | self._class_column(output)
        columns |= _estimates(estimate, variance, coverage)
        return _frame(list(columns), list(columns.values()), self.roles.schema.library)

    def variances(self) -> dict[Key, Floats]:
        found = {}
        for g, ids in enumerate(self.roles.groupings):
            term = self.model.effects(g, self.roles.design.width)
            matrix = self._in_users_units(term, False)[1]
            covariance = matrix.T @ term.prior @ matrix
            found[self.roles.key(ids.columns)] = (
                covariance[0] if len(covariance) == 1 else covariance
            )
        return found

    def _grouping(self, of: Key | None) -> int:
        keys = [self.roles.key(ids.columns) for ids in self.roles.groupings]
        names = [self.roles.name(ids.columns) for ids in self.roles.groupings]
        key = tuple(of) if isinstance(of, list) else of
        if keys and (key is None or key in keys or key in names):
            return 0 if key is None else (keys if key in keys else names).index(key)  # type: ignore[arg-type]
        offer = f"give one of {preview(keys, 10)}" if keys else "fit it with task= or factors="
        raise ValueError(
            f"This model has no effects of {'a task' if of is None else repr(of)}; {offer}."
        )

    def _in_users_units(self, term: Effects, centered: bool) -> tuple[list[str], Floats]:
        """The terms that vary by level, and the matrix that takes the effects to them."""
        used = term.basis.any(axis=0) | (np.arange(term.basis.shape[1]) == 0)
        places = np.flatnonzero(used)
        # The user's own list of slopes keeps its order.
        places = np.abs(term.basis).argmax(axis=1) if self.is_plain else self._term_order(places)
        names = self.roles.term_names()
        return [names[j] for j in places], term.basis @ self.roles.design.to_user(centered)[
            :, places
        ]

    def _term_order(self, places: Ints) -> Ints:
        """These columns of the design, in the order of the columns of X."""
        return places[np.argsort(np.append(-1, self.roles.term_columns())[places], kind="stable")]

    def _class_column(self, output: Ints) -> dict[str, Array]:
        return {"class": self.labels[output]} if self.labels is not None and output.any() else {}


def _common_error(term: Effects) -> Floats:
    """What all levels have in common is known only as well as their mean."""
    values, vectors = np.linalg.eigh(term.prior)
    root = vectors * np.sqrt(values.clip(min=0))[:, None]
    inverse = np.linalg.pinv(root, 1e-7)
    left, ways = np.linalg.eigh(inverse @ term.covariance @ inverse.mT)
    # More than the prior is left, in some ways, of slopes that turn about a level's own mean.
    learned = (1 - left).clip(min=0)
    half = root @ ways * learned[:, :, None]
    return half @ half.mT / max(learned.mean(axis=(1, 2)).sum(), 1.0)


def _estimates(estimate: Floats, variance: Floats, coverage: float) -> dict[str, Array]:
    check_share("coverage", coverage)
    estimate, se = estimate.ravel(), np.sqrt(variance.ravel().clip(min=0))
    half = NormalDist().inv_cdf((1 + coverage) / 2) * se
    return {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}


def _frame(names: list[str], columns: list[Array], library: str) -> UserTable:
    from manyfit._table.frames import make_frame  # only a table of results needs narwhals

    return make_frame(names, columns, library)
