"""`loss="auto"`: pilot fits of the losses that the target admits, judged on held-out rows.

A loss is out if another has clearly better means, and a distribution of y that is not far worse.
Of the rest, a dearer one must predict that distribution clearly better. No one row can decide.
"""

from dataclasses import replace

import numpy as np

from manyfit._default.pilot import LEAST_ROWS, Pilot, sample_of
from manyfit._default.study import Study
from manyfit._model.likelihoods import LOSSES
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._typing import Floats

STRAY_ONE_IN = 500  # so many rows may have one more value that is unlike all the others
LARGEST_COUNT = 1e12  # past this, rounding error swamps the loss of a count
LEAST_GAIN = 0.04  # in log likelihood a row, for a dearer loss to be worth its time
LEAST_GAIN_IN_MEANS = 0.01
LEAST_UNITS = 8  # tasks or times, for the rows of each to count as one piece of evidence


def choose_loss(study: Study, logged: Study, has_exposure: bool) -> Study:
    """The study with the best likelihood, and with its targets inside that one's range.

    `logged` is the same study with the design that a log link is to have.
    """
    count = min(1 + len(study) // STRAY_ONE_IN, len(study) // LEAST_ROWS)
    usual = study.y.clip(*np.sort(study.y)[[count, -1 - count]])
    if np.count_nonzero(usual != usual.round()) <= count and np.ptp(usual.round()) > 1:
        usual = usual.round()
    options = _admitted(replace(study, y=usual), has_exposure)
    chosen, rival = options[0], None
    if len(options) > 1 and len(study) >= LEAST_ROWS:
        sample = sample_of(replace(study, y=usual))
        if np.ptp(sample.y):
            for_logs = sample if logged is study else sample_of(replace(logged, y=usual))
            chosen, rival = _best(sample, for_logs, options)
    # A rival shares the winner's design, and a model that stands still is none with a time.
    rivals = (rival,) if rival and logged is study and not study.has_time else ()
    y, study = chosen.nearest(study.y), logged if chosen.link == "log" else study
    likelihood = chosen.start(y, study.weight, study.inputs.offset)[0]
    return replace(study, y=y, likelihood=likelihood, rivals=rivals)


def _admitted(study: Study, has_exposure: bool) -> list[NumericLikelihood]:
    """The plainest first. The lognormal is quick to fit, but takes zeros for accidents."""
    y = study.y
    is_amount, has_zeros = has_exposure or y.min() >= 0, (y == 0).any()
    is_whole = is_amount and (y == y.round()).all() and y.max() < LARGEST_COUNT
    is_count = is_whole and (has_exposure or y.max() > 1)
    is_spread = is_amount and len(np.unique(y[y > 0])) > 2
    suits = [
        ("squared", not has_exposure),
        ("lognormal", is_spread and not has_zeros and not (is_whole and has_exposure)),
        ("negative_binomial", is_count),
        ("zero_inflated", is_count and has_zeros),
        ("gamma", is_amount and not is_whole and not has_zeros),
        ("tweedie", is_amount and not is_whole and has_zeros),
        ("lognormal", is_spread and has_zeros and np.median(y) > 0 and not _has_stopped(study)),
        ("beta", not has_exposure and y.min() > 0 and y.max() < 1),
    ]
    return [LOSSES[name] for name, is_suited in suits if is_suited]  # type: ignore[misc]


def _has_stopped(study: Study) -> bool:
    """Whether a series ends in zeros, which the lognormal would take for accidents and ignore."""
    if study.inputs.time is None or study.y.all():
        return False
    order = np.lexsort((study.inputs.time, study.task))
    task, is_zero = study.task[order], study.y[order] == 0
    is_last = np.append(task[2:] != task[1:-1], True)
    return bool((is_last & is_zero[1:] & is_zero[:-1]).any())


def _best(
    sample: Study, logged: Study, options: list[NumericLikelihood]
) -> tuple[NumericLikelihood, NumericLikelihood | None]:
    """The winner, and the best loss with another link if a blend would gain from it."""
    pilots: dict[str, Pilot] = {}
    for option in options:
        # The gamma lies between those two, so it cannot be far ahead of a normal that wins.
        pair = [pilots[name].surprise.mean() for name in ("squared", "lognormal") if name in pilots]
        is_hopeless = len(pair) == 2 and pair[0] < pair[1] and sample.y.all()
        if not (is_hopeless and option.link == "log"):
            pilots[option.name] = Pilot.fit(logged if option.link == "log" else sample, option)
    judge = min(pilots.values(), key=lambda pilot: np.nan_to_num(pilot.surprise, nan=99).mean())

    def gain_in_means(means: Floats, other: Floats, doubt: float) -> float:
        squares = [sample.weight @ (own[:, 0] - sample.y) ** 2 for own in (means, other)]
        gain = _sure_gain(sample, judge.misfit(other) - judge.misfit(means), doubt)
        return gain if squares[0] < squares[1] else 0.0

    def gain(pilot: Pilot, other: Pilot) -> float:
        return _sure_gain(sample, other.surprise - pilot.surprise, 1.0)

    def ousts(pilot: Pilot, other: Pilot) -> bool:
        is_closer = gain_in_means(pilot.means, other.means, 2.0) > LEAST_GAIN_IN_MEANS
        return is_closer and gain(other, pilot) < 2 * LEAST_GAIN

    each = list(pilots.values())
    best, *others = [pilot for pilot in each if not any(ousts(own, pilot) for own in each)]
    for pilot in others:
        best = pilot if gain(pilot, best) > LEAST_GAIN else best
    rivals = [
        pilot
        for pilot in sorted(each, key=lambda pilot: judge.misfit(pilot.means).mean())
        if pilot.likelihood.link != best.likelihood.link
        and gain_in_means((pilot.means + best.means) / 2, best.means, 1.0) > 0
    ]
    named = {option.name: option for option in options}
    return named[best.likelihood.name], named[rivals[0].likelihood.name] if rivals else None


def _sure_gain(sample: Study, gains: Floats, doubt: float) -> float:
    """The rows' mean gain, with the most extreme cut off, less so many standard errors.

    The rows of one task may gain together, and so may those of one time.
    """
    count, weight = 1 + len(gains) // STRAY_ONE_IN, sample.weight / sample.weight.sum()
    gains = gains.clip(*np.sort(gains)[[count, -1 - count]])
    errors, units = weight * (gains - weight @ gains), [sample.task, sample.inputs.time]
    codes = [np.unique(unit, return_inverse=True)[1] for unit in units if unit is not None]
    sums = [np.bincount(unit, errors) for unit in codes if unit.max() >= LEAST_UNITS]
    return float(weight @ gains - doubt * max(map(np.linalg.norm, [errors, *sums])))
