"""From the rows of a table, prepared once, to those of one of its targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._estimators.default.prepare import Prepared
from manyfit._estimators.default.screening import (
    SPREAD,
    circumstances,
    report_typos,
    series_changes,
)
from manyfit._estimators.default.target import Target
from manyfit._model.changes import Changes
from manyfit._table.far_values import far_targets
from manyfit._table.typos import LEFT_OUT, Cell
from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Narrowing:
    """It holds none of X, of which only one target's rows are ever copied at a time."""

    rows: Ints  # of the whole study
    target: Target  # on those rows alone
    notes: list[str]
    n_left_out: int = 0
    excess: Floats | None = None
    changes: Changes | None = None

    @classmethod
    def of(cls, whole: Prepared, target: Target, rows: Ints) -> Self:
        """`target` has a value for each row of X."""
        origin = whole.origin[rows]
        trials = None if target.trials is None else target.trials[origin]
        own = cls(rows, replace(target, y=target.y[origin], trials=trials), [])
        return own if trials is None else own.keeping(trials > 0)

    def screened(self, whole: Prepared, is_plain: bool) -> Self:
        """Without the target's typos, and with its large amounts capped, as a plain y would be."""
        target, y, origin = self.target, self.target.y, whole.origin[self.rows]
        if target.classes is not None or target.trials is not None:
            return self
        inputs = whole.study.inputs.take(self.rows)
        size = None if whole.roles.exposure is None else np.exp(inputs.offset)
        far = far_targets(y, circumstances(whole.roles.table_features, inputs), size)
        large, capped = far.large[: 0 if is_plain else None], y.copy()
        capped[large] = far.caps[: len(large)]
        found = {LEFT_OUT: far.typos, SPREAD: large}
        cells = {
            key: [Cell(y[i], target.name, origin[i]) for i in own] for key, own in found.items()
        }
        return replace(
            self, target=replace(target, y=capped), notes=report_typos(cells),
            n_left_out=len(far.typos), excess=y - capped if len(large) else None,
        ).keeping(~np.isin(np.arange(len(y)), far.typos))  # fmt: skip

    def without_changes(self, whole: Prepared) -> Self:
        """With the steps and openings of single series taken out, as they are of a plain y."""
        target = self.target
        if whole.roles.time is None or target.classes is not None or target.trials is not None:
            return self
        inputs = whole.study.inputs.take(self.rows)
        if (changes := series_changes(whole.roles.table_features, inputs, target.y)) is None:
            return self
        target = replace(target, y=changes.removed(target.y, inputs))
        changed = replace(
            self, target=target, changes=changes, notes=[*self.notes, changes.describe()]
        )
        return changed.keeping(changes.is_open(inputs))

    def prepared(self, whole: Prepared) -> Prepared:
        study, y = whole.study, self.target.y
        if not np.array_equal(self.rows, np.arange(len(study))):
            study = study.take(self.rows)
        likelihood = self.target.likelihood(y).start(y, study.weight, study.inputs.offset)[0]
        study = replace(
            study, inputs=replace(study.inputs, trials=self.target.trials), y=y, excess=self.excess,
            changes=self.changes,
            likelihood=study.likelihood if study.is_noise_known else likelihood,
        )  # fmt: skip
        return replace(
            whole, study=study, origin=whole.origin[self.rows], notes=whole.notes + self.notes,
            n_left_out=self.n_left_out,
        )  # fmt: skip

    def keeping(self, kept: np.ndarray) -> Self:
        trials = None if self.target.trials is None else self.target.trials[kept]
        target = replace(self.target, y=self.target.y[kept], trials=trials)
        excess = None if self.excess is None else self.excess[kept]
        return replace(self, rows=self.rows[kept], target=target, excess=excess)
