"""Several targets of one table, as the members that they learn together see them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from manyfit._default.study import Split, Study
from manyfit._methods.time.fit import rough_links
from manyfit._model.likelihoods import Likelihood
from manyfit._model.matrices import sums_by
from manyfit._typing import Floats, Ints

PRIOR_ROWS = 3.0  # a level's mean is shrunk as if it had this many more rows, with no effect


@dataclass(frozen=True)
class Targets:
    study: Study  # of all rows; its y is only a stand-in
    splits: list[Split]  # of whole rows
    rows: list[Ints]  # each target's, in ascending order
    z: list[Floats]  # its values there: about on its link's scale, less its ids' effects, standard
    likelihoods: list[Likelihood]  # whose links those are

    @classmethod
    def of(cls, study: Study, splits: list[Split], rows: list[Ints], each: Iterable[Study]) -> Self:
        z, likelihoods = zip(*((standardized(own), own.likelihood) for own in each), strict=True)
        return cls(study, splits, rows, list(z), list(likelihoods))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def cells(self) -> tuple[Ints, Ints, Floats]:
        """The row, target and value of each measurement."""
        target = np.repeat(np.arange(len(self)), [len(own) for own in self.rows])
        return np.concatenate(self.rows), target, np.concatenate(self.z)


def splits_of(splits: list[Split], rows: Ints) -> dict[int, Split]:
    """By their numbers, those folds that have both training and test rows among these."""
    found = {}
    for number, split in enumerate(splits):
        is_tested = np.zeros(len(split.train), bool)
        is_tested[split.test] = True
        found[number] = Split(split.train[rows], np.flatnonzero(is_tested[rows]), split.is_forward)
    return {k: split for k, split in found.items() if len(split.test) and split.train.any()}


def standardized(study: Study) -> Floats:
    """What `Targets.z` holds of this target."""
    z = rough_links(study.likelihood, study.y, study.weight, study.offset)[:, 0]
    z = z - np.average(z, weights=study.weight)
    for codes in study.inputs.levels.T + 1:
        z = (
            z
            - (sums_by(codes, study.weight * z) / (sums_by(codes, study.weight) + PRIOR_ROWS))[
                codes
            ]
        )
    spread = np.sqrt(np.average(z**2, weights=study.weight))
    return z / spread if np.ptp(study.y) and spread else 0 * z
