"""The member that is linear in the features and in a kernel's, with weights related by target."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.targets.products import Features
from manyfit._default.targets.regression import Regression, Solved
from manyfit._default.targets.scores import scored_member
from manyfit._default.targets.table import Targets, splits_of
from manyfit._methods.kernels.covariance import Basis
from manyfit._model.terms.base import Term
from manyfit._model.terms.kernel import SharedCurve
from manyfit._model.terms.linear import Linear


def for_targets(
    table: Targets, bases: Sequence[Basis], name: str, alone: str | None = None
) -> Callable[[int], Proposer]:
    """With a name for it, the same regression of each target `alone` is proposed too."""
    inputs = table.study.inputs
    blocks = [inputs.design, *(own.features(own.similarity.points(inputs)) for own in bases)]
    features = Features(table, blocks)
    apart, together = Regression(table, features).solve()
    starts = features.starts

    def terms(solved: Solved, target: int, factor: float) -> list[Term]:
        intercept, (linear, *others) = features.by_block(factor * solved.weights[-1, target])
        curves = [
            SharedCurve(basis.similarity, *basis.expansion(weights[:, None]))
            for basis, weights in zip(bases, others, strict=True)
        ]
        return [Linear(linear + intercept * np.eye(1, len(linear))), *curves]

    def propose(target: int, contest: Contest) -> Iterator[Member]:
        numbers = list(splits_of(table.splits, table.rows[target]))
        for title, solved in {alone: apart, name: together}.items():
            if title is not None and (title is alone or not alone or together is not apart):
                yield scored_member(
                    contest, title, solved.fitted[starts[target] : starts[target + 1]], numbers,
                    partial(terms, solved, target), borrows=solved is not apart,
                    is_nonlinear=any(own.projection is not None for own in bases),
                    likelihood=table.likelihoods[target],
                )  # fmt: skip

    return lambda target: partial(propose, target)
