"""The member that is linear in the features and in a kernel's, with weights related by target."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.targets.regression import Regression, Solved
from manyfit._default.targets.scores import scored_member
from manyfit._default.targets.table import Targets, splits_of
from manyfit._methods.kernels.covariance import Basis
from manyfit._model.matrices import squared_norms
from manyfit._model.terms.base import Term
from manyfit._model.terms.kernel import SharedCurve
from manyfit._model.terms.linear import Linear


def for_targets(
    table: Targets, bases: Sequence[Basis], name: str, alone: str | None = None
) -> Callable[[int], Proposer]:
    """With a name for it, the same regression of each target `alone` is proposed too."""
    inputs = table.study.inputs
    blocks = [inputs.design, *(own.features(own.similarity.points(inputs)) for own in bases)]
    scales = [(len(blocks) * squared_norms(block).mean() or 1.0) ** -0.5 for block in blocks]
    apart, together = Regression(
        table, [s * b for s, b in zip(scales, blocks, strict=True)]
    ).solve()
    starts = np.cumsum([0, *map(len, table.rows)])

    def terms(solved: Solved, target: int, factor: float) -> list[Term]:
        linear, *others = (
            factor * scale * own[target, :, -1:]
            for scale, own in zip(scales, solved.weights, strict=True)
        )
        curves = zip(bases, others, strict=True)
        return [Linear(linear.T), *(SharedCurve(b.similarity, *b.expansion(w)) for b, w in curves)]

    def propose(target: int, contest: Contest) -> Iterator[Member]:
        numbers = list(splits_of(table.splits, table.rows[target]))
        for title, solved in {alone: apart, name: together}.items():
            if title is not None and (title is alone or not alone or together is not apart):
                yield scored_member(
                    contest, title, solved.fitted[starts[target] : starts[target + 1]], numbers,
                    partial(terms, solved, target), borrows=solved is not apart,
                    has_trees=any(own.projection is not None for own in bases),
                    likelihood=table.likelihoods[target],
                )  # fmt: skip

    return lambda target: partial(propose, target)
