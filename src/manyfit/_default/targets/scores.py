"""From scores that all targets learned together to a member of one target's contest."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed, Shared
from manyfit._default.study import Study
from manyfit._methods.time.fit import rough_links
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.terms.base import Term
from manyfit._typing import Floats

WIDEST = 1.25  # the range of the links, over that of y on their scale


def scored_member(
    contest: Contest, name: str, scores: Floats, numbers: Sequence[int],
    terms: Callable[[float], list[Term]], *, is_nonlinear: bool, borrows: bool = True,
    likelihood: Likelihood | None = None,
) -> Member:  # fmt: skip
    """The ids' effects, beside the multiple of the scores that suits the target's likelihood.

    `scores` has a column for each common fold, and a last one from all rows. The contest's folds
    have these `numbers` among them. `terms` gives a multiple of the last column. The scores
    are on the link of `likelihood`, which need not be the one that was chosen for the target.
    """
    study, splits = contest.study, contest.splits
    study = replace(study, inputs=replace(study.inputs, sparse=None))  # which folds would copy
    if is_foreign := likelihood is not None and likelihood.link != study.likelihood.link:
        assert isinstance(likelihood, NumericLikelihood)
        y = likelihood.nearest(study.y)
        study = replace(
            study, y=y, likelihood=likelihood.start(y, study.weight, study.inputs.offset)[0]
        )
    crossed = scores[:, -1].copy()
    for number, split in zip(numbers, splits, strict=True):
        crossed[split.test] = scores[split.test, number]
    is_forward = splits[0].is_forward
    rows = np.concatenate([split.test for split in splits]) if is_forward else slice(None)
    factor = _factor(study, crossed, rows)
    if isinstance(study.likelihood, NumericLikelihood) and factor:
        # Scores may be faint on held-out rows and bold near those that they were fitted on.
        rough = rough_links(study.likelihood, study.y, study.weight, study.offset)
        factor = min(factor, WIDEST * np.ptp(rough) / max(np.ptp(scores[:, -1]), 1e-9))
    by_fold = [factor * scores[:, [number]] for number in numbers] if is_forward else None
    links = factor * (scores[:, -1] if is_forward else crossed)[:, None]
    model = Mixed.learn(study, splits, None, Shared(links, lambda: terms(factor), by_fold=by_fold))
    return replace(
        model.validated,
        name=name,
        is_nonlinear=is_nonlinear,
        borrows=borrows,
        has_posterior=not is_foreign,
    )


def _factor(study: Study, scores: Floats, rows: np.ndarray | slice) -> float:
    """Held-out scores with nothing in them lean away from y, which a new row's would not."""
    study = study.take(np.arange(len(scores))[rows])
    if not (spread := scores[rows].std()) > 1e-9:
        return 0.0
    design = np.column_stack([np.ones(len(study)), (scores[rows] - scores[rows].mean()) / spread])
    study = replace(study, inputs=replace(study.inputs, design=design))
    return max(float(Mixed.learn(study, []).fit.coef[0, 1]), 0.0) / spread
