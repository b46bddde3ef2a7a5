"""The default with `time`: members that drift, blended and calibrated on forward folds."""

from dataclasses import asdict, replace

import numpy as np

from manyfit._blending.assembly import HeldOut, Outcome
from manyfit._blending.baselines import baselines, means
from manyfit._blending.drifts import Drifting, Setting
from manyfit._blending.forward import forward_splits, naive_forecasts, sampled_rows
from manyfit._blending.noise import LEAST_EVIDENCE, Errors, learn_task_noise
from manyfit._blending.study import Member, Split, Study
from manyfit._boosting.grow import Growth
from manyfit._likelihoods import Likelihood
from manyfit._likelihoods.numeric import NumericLikelihood
from manyfit._model.calibration import Calibration
from manyfit._model.model import BlendMember, Model
from manyfit._progress import part
from manyfit._time.fit import Style
from manyfit._typing import Floats, Ints

TRENDS = ("turn", "trend", "line")
STYLES = {
    "levels about a straight trend": Style(TRENDS, TRENDS, straight=True),
    "drifting levels": Style(TRENDS, TRENDS),
}
NEAR = 0.1  # a member that is worse by this much log likelihood a row gets 1/e of the share
LEAST_SHARE = 0.05  # anything less is not worth storing


def fit_forecast(study: Study, folds: int | list[Split], shared: str, noise: str) -> Outcome:
    """`folds` is the most forward folds to make, or the user's own."""
    rows = sampled_rows(study) if isinstance(folds, int) else np.arange(len(study))
    sample = study if len(rows) == len(study) else study.take(rows)
    splits = forward_splits(sample, folds) if isinstance(folds, int) else folds
    setting = Setting(study, sample, splits)
    study.report("Fitting the drift", 0.0)
    full = Drifting.learn(setting, Style(own_scales=noise != "shared"))
    models = {"drifting levels and trends": full}
    models |= {name: Drifting.learn(setting, style) for name, style in STYLES.items()}
    members = [model.member(name) for name, model in models.items()]
    anchor, posterior = 0, full
    if shared != "linear":
        growth = Growth(0.08, 16, 500, {"feature_fraction": 0.7})
        trees = full.with_trees(growth, range(1, len(study.n_levels)), part(study.report, 1, 2))
        members.append(trees.member("trees beside the drift", has_trees=True))
        if shared == "trees":
            members, posterior = members[-1:], trees
    study.report("Fitting all periods", 0.9)
    return _assemble(setting, rows, members, anchor, posterior, noise)


def _assemble(
    setting: Setting, rows: Ints, members: list[Member], anchor: int, posterior: Drifting,
    noise: str,
) -> Outcome:  # fmt: skip
    """`rows` are those of the sample. Member `anchor` comes from `posterior`."""
    study, sample, fit = setting.study, setting.sample, posterior.final[0]
    likelihood, variance = fit.fitted_likelihood, members[anchor].variance
    shares = _shares(sample, members)
    predictions = baselines(sample, setting.splits)
    predictions |= naive_forecasts(sample, setting.splits, setting.panel.season)
    linear = [member for member in members if not member.has_trees]
    if 0 < len(linear) < len(members):
        predictions["linear"] = means(likelihood, _blend(linear, _shares(sample, linear)), variance)
    held_out, ratios = _held_out(posterior, _blend(members, shares), variance, predictions, noise)
    used = [j for j, share in enumerate(shares) if share or j == anchor]
    fitted = [members[j].finish(study.weight) for j in used]
    model = Model(
        likelihood.name, asdict(likelihood),  # type: ignore[call-overload]
        [BlendMember(members[j].name, own.terms) for j, own in zip(used, fitted, strict=True)],
        np.tile(shares[used], (3, 1)), np.zeros((3, study.n_outputs)), used.index(anchor),
        np.zeros(len(study.task_sizes)), True, ratios, (held_out.calibration,) * 2,
    )  # fmt: skip

    def in_study(member: Member) -> Member:
        links, variance = np.full((2, *study.offset.shape), np.nan)
        links[rows], variance[rows] = member.links, member.variance
        return replace(member, links=links, variance=variance)

    tried = [
        (in_study(member), False, share) for member, share in zip(members, shares, strict=True)
    ]
    fold = np.zeros(len(sample), int)
    for number, split in enumerate(setting.splits):
        fold[split.test] = number
    held_out = replace(held_out, rows=rows[held_out.rows], fold=fold[held_out.rows])
    return Outcome(model, fitted[model.anchor].covariance, tried, held_out)


def _blend(members: list[Member], shares: Floats) -> Floats:
    return np.tensordot(shares, [member.averaged for member in members], 1)


def _shares(study: Study, members: list[Member]) -> Floats:
    """Shares that fall with a member's forward loss, and are not fitted to one another.

    A few stretches of one history are all the evidence there is, however many rows they have. For
    the same reason the blend has no intercept: the past's bias says little of the future's.
    """
    rows = np.flatnonzero(~np.isnan(members[0].links[:, 0]))
    y, weight, likelihood = study.y[rows, None], study.weight[rows], members[0].likelihood
    links = [member.averaged[rows] for member in members]
    losses = np.array([weight @ likelihood.value(y, link)[:, 0] for link in links])
    best = links[losses.argmin()]
    spread = weight @ (likelihood.gradient(y, best) ** 2).sum(axis=1)
    dispersion = spread / (weight @ likelihood.information(y, best).sum(axis=1)) + 1e-12
    behind = (losses - losses.min()) / dispersion
    shares = np.exp(-behind / (NEAR * weight.sum() + 3)) * [member.prior for member in members]
    shares *= shares >= LEAST_SHARE * shares.sum()
    return shares / shares.sum()


def _held_out(
    posterior: Drifting, averaged: Floats, variance: Floats, others: dict[str, Floats], noise: str
) -> tuple[HeldOut, Floats | None]:
    """What the forward folds say of the blend, and each task's noise over the likelihood's."""
    sample, fit = posterior.setting.sample, posterior.final[0]
    likelihood: Likelihood = fit.fitted_likelihood
    rows = np.flatnonzero(~np.isnan(averaged[:, 0]))
    averaged, variance = averaged[rows], variance[rows]
    others = {name: own[rows] for name, own in others.items()}
    if not isinstance(likelihood, NumericLikelihood):
        return HeldOut(rows, {"model": means(likelihood, averaged, variance), **others}), None
    n_tasks, link = len(sample.task_sizes), likelihood.centre(averaged, variance)
    task, weight = sample.task[rows] % n_tasks, sample.weight[rows]
    errors = Errors(likelihood, sample.y[rows, None], link, variance, weight, task)
    ratios = own = None
    if likelihood.noise is not None:  # each row is scored with the noise that its fold found
        by_row = np.empty(len(sample))
        for split, fold in zip(posterior.setting.splits, posterior.folds, strict=True):
            found = fold.fitted_likelihood
            assert isinstance(found, NumericLikelihood)
            size = ((found.noise or 0.0) / likelihood.noise) ** 2
            by_row[split.test] = size * fold.noise_ratios[sample.task[split.test]]
        own = by_row[rows]
        if noise != "shared" and n_tasks > 1 and likelihood.is_quadratic:
            ratios = fit.noise_ratios[:-1]
        elif noise != "shared" and n_tasks > 1:
            learned = learn_task_noise(errors, n_tasks)
            if noise == "task" or learned.evidence > LEAST_EVIDENCE:
                ratios, own = learned.ratios, learned.without_own_row
    mean = means(likelihood if own is None else likelihood.scaled(own[:, None]), averaged, variance)
    # Which way the folds' forecasts erred is an accident of those few periods.
    scores = errors.scores(own)
    calibration = Calibration.learn(np.append(scores, -scores), np.tile(weight, 2))
    return HeldOut(rows, {"model": mean, **others}, errors, own, calibration), ratios
