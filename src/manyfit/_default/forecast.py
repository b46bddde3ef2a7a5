"""The default with `time`: members that drift, blended and calibrated on forward folds."""

from dataclasses import asdict, replace

import numpy as np

from manyfit._default.assembly import HeldOut, Outcome
from manyfit._default.baselines import baselines, means
from manyfit._default.drifts import Drifting, Setting
from manyfit._default.folds import LARGE_ROWS
from manyfit._default.forward import forward_splits, naive_forecasts, sampled_rows
from manyfit._default.noise import LEAST_EVIDENCE, Errors, learn_task_noise
from manyfit._default.study import Member, Split, Study
from manyfit._methods.time.fit import Style
from manyfit._methods.time.panel import averaging
from manyfit._methods.time.update import linearize
from manyfit._methods.trees.grow import Growth
from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import BlendMember, Model
from manyfit._progress import part
from manyfit._typing import Floats, Ints

TRENDS = ("turn", "trend", "line")
MOVES = ("shock", "swing", "level", *TRENDS)
STEADY = (*TRENDS, "slope")
STILL = Style((*MOVES, "slope"), TRENDS, straight=True)  # no task moves by itself
# One history cannot tell whether a trend will last, whether tasks will go on moving together, or
# how slowly a feature acts. So each answer is a member.
STYLES = {
    "drifting levels and trends": Style(own_scales=True),
    "trends about a shared line": Style((), TRENDS, straight=True),
    "separate levels about a shared line": Style(STEADY, MOVES, straight=True),
    "separate levels about long-run effects": Style(STEADY, MOVES, long_run=STILL),
    "separate trends, with no shared one": Style((), MOVES),
}
N_TOGETHER = 2  # the first members, in which tasks move together
WITH_TREES = "{}, with trees"
COMMON_WEIGHT = 0.05  # of an error that all tasks make at one time, against their own errors
NEAR = 0.3  # a member whose error is larger by this share gets 1/e of the best one's share
FIRST_PRIOR = 0.6  # the first member extends what all tasks did lately, which is often chance
CLEAR_GAIN = 0.01  # of the error, for trees to join every member
LEAST_SHARE = 0.05  # anything less is not worth storing
LONG_TASK = 100  # rows, for trees to gain from a task's id


def fit_forecast(study: Study, folds: int | list[Split], shared: str, noise: str) -> Outcome:
    """`folds` is the most forward folds to make, or the user's own."""
    rows = sampled_rows(study) if isinstance(folds, int) else np.arange(len(study))
    sample = study if len(rows) == len(study) else study.take(rows)
    splits = forward_splits(sample, folds) if isinstance(folds, int) else folds
    setting, models = Setting(study, sample, splits), {}
    for count, (name, style) in enumerate(STYLES.items()):
        study.report("Fitting the drift", 0.1 * count)
        style = replace(style, own_scales=style.own_scales and noise != "shared")
        models[name] = Drifting.learn(setting, style)
    members = linear = [model.member(name) for name, model in models.items()]
    compared = baselines(sample, splits) | naive_forecasts(sample, splits, setting.panel.season)
    posterior = next(iter(models.values()))
    if shared != "linear":
        blend = _blend(linear, _shares(sample, linear))
        compared["linear"] = means(linear[0].likelihood, blend, linear[0].variance)
        posterior, members = _with_trees(models, linear, is_forced=shared == "trees")
    study.report("Fitting all periods", 0.9)
    return _assemble(rows, members, posterior, compared, noise)


def _with_trees(
    models: dict[str, Drifting], linear: list[Member], is_forced: bool
) -> tuple[Drifting, list[Member]]:
    """The first member's model and the members, with trees in as many as they deserve."""
    (name, first), *others = models.items()
    study, sample = first.setting.study, first.setting.sample
    knows_tasks = sample is study and len(study) >= LONG_TASK * len(study.task_sizes)
    ids = range(not knows_tasks, len(study.n_levels))
    growth = Growth(0.08, 16, 500, {"feature_fraction": 0.7})
    boosted = first.grow_trees(growth, ids, part(study.report, 1, 2))
    if boosted is None:
        return first, linear
    posterior = first.beside(boosted)
    member = posterior.member(WITH_TREES.format(name))
    if not is_forced and _behind(sample, [linear[0], member])[0] < CLEAR_GAIN:
        return first, linear
    rest = [model.beside(boosted).member(WITH_TREES.format(name)) for name, model in others]
    return posterior, [member, *rest]


def _assemble(
    rows: Ints, members: list[Member], posterior: Drifting, compared: dict[str, Floats], noise: str
) -> Outcome:
    """`rows` are those of the sample. The first member comes from `posterior`."""
    study, sample = posterior.setting.study, posterior.setting.sample
    likelihood, variance = posterior.final[0].fitted_likelihood, members[0].variance
    shares = _shares(sample, members)
    if len(study) > LARGE_ROWS:  # each member takes passes over all rows, and keeps them
        shares[1 + np.argsort(-shares[1:], kind="stable")[1:]] = 0.0
        shares /= shares.sum()
    held_out, ratios = _held_out(posterior, _blend(members, shares), variance, compared, noise)
    used = [j for j, share in enumerate(shares) if share or j == 0]
    fitted = [members[j].finish(study.weight) for j in used]
    # What the tasks did together is known for the past, and is all that a new task has.
    together = np.zeros(len(shares))
    together[:N_TOGETHER] = shares[:N_TOGETHER]
    together[0] += not together.any()
    cases = np.array([shares, shares, together / together.sum()])[:, used]
    model = Model(
        likelihood.name, asdict(likelihood),  # type: ignore[call-overload]
        [BlendMember(members[j].name, own.terms) for j, own in zip(used, fitted, strict=True)],
        cases, np.zeros((3, study.n_outputs)), 0,
        np.zeros(len(study.task_sizes)), True, ratios, (held_out.calibration,) * 2,
        posterior.setting.panel.clock.origin,
    )  # fmt: skip

    def in_study(member: Member) -> Member:
        links, variance = np.full((2, *study.offset.shape), np.nan)
        links[rows], variance[rows] = member.links, member.variance
        return replace(member, links=links, variance=variance)

    tried = [
        (in_study(member), False, share) for member, share in zip(members, shares, strict=True)
    ]
    fold = np.zeros(len(sample), int)
    for number, split in enumerate(posterior.setting.splits):
        fold[split.test] = number
    held_out = replace(held_out, rows=rows[held_out.rows], fold=fold[held_out.rows])
    return Outcome(model, fitted[model.anchor].covariance, tried, held_out)


def _blend(members: list[Member], shares: Floats) -> Floats:
    return np.tensordot(shares, [member.averaged for member in members], 1)


def _shares(study: Study, members: list[Member]) -> Floats:
    """Shares that are nearly even unless a member is clearly worse, and not fitted to one another.

    A few stretches of one history are all the evidence there is, however many rows they have. For
    the same reason the blend has no intercept: the past's bias says little of the future's.
    """
    shares = np.exp(-((_behind(study, members) / NEAR) ** 2))
    shares[0] *= FIRST_PRIOR
    shares *= shares >= LEAST_SHARE * shares.sum()
    return shares / shares.sum()


def _behind(study: Study, members: list[Member]) -> Floats:
    """The logarithm of each member's forward error over the least, on the link's scale.

    What all tasks get wrong together counts for little, since it is one draw of luck a period.
    """
    assert study.inputs.time is not None
    rows = np.flatnonzero(~np.isnan(members[0].links[:, 0]))
    y, weight, likelihood = study.y[rows], study.weight[rows], members[0].likelihood
    links = [member.averaged[rows] for member in members]
    best = min(links, key=lambda link: weight @ likelihood.value(y[:, None], link)[:, 0])
    value, precision = linearize(likelihood, y, weight, best, np.zeros(best.shape))
    moments, moment = np.unique(study.inputs.time[rows], return_inverse=True)
    by_moment = averaging(moment, len(moments), np.ones(len(rows)))
    squares = np.full(len(members), 1e-12 * likelihood.link_scale**2 * precision.sum())
    for place, link in enumerate(links):
        common = (by_moment @ (precision * (value - link)) / (by_moment @ precision))[moment]
        own = value - link - common
        squares[place] += np.vdot(precision, own**2 + COMMON_WEIGHT * common**2)
    return np.log(squares / squares.min()) / 2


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
