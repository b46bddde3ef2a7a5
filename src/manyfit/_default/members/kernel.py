"""Smooth functions of the features: one that the tasks share, and one for each task.

Dense features have Matérn's kernel, with a length for each that is learned from all tasks. The
sparse block has inner products, and Tanimoto's kernel too where it holds bits or counts. The
marginal likelihood of a few hundred rows says which of these matter, and most often that none does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.folds import LARGE_ROWS
from manyfit._default.member import Member
from manyfit._default.mixed import Mixed
from manyfit._default.process import Lines, Process
from manyfit._default.study import Study
from manyfit._methods.kernels.covariance import Basis, ByTask, Covariance, Open, Shared
from manyfit._methods.kernels.evidence import Estimate, Piece, maximize_evidence, total_loss
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.matrices import as_dense
from manyfit._model.similarity import Dot, Matern, Similarity, Tanimoto, bent
from manyfit._typing import Floats, Ints

PIECE_ROWS, MOST_PIECES, TASK_ROWS = 256, 4, 64
ONE_PIECE = 400  # up to this many rows the marginal likelihood is exact
FEWEST_ROWS = 30
LEAST_EVIDENCE = 5.0  # in log likelihood over the linear model
OWN_EVIDENCE = 3.0
CANDIDATES, FEWEST_LANDMARKS, FEATURE_CELLS = 1000, 150, 2_000_000
OPEN_ROWS = 500  # up to this many, `update` goes on learning what the tasks share
OWN_ROWS = 50_000  # past this many, the model would be too large with the tasks' own rows in it
FAINT_SHARED, FAINT_OWN = 0.003, 0.03  # of the noise's variance; a weaker curve is left out
LEFT_OUT = 0.003  # of the noise's variance: what landmarks may leave out of a curve
FAINTEST = 1e-6  # of the curve's own
N_KNOTS = 17
BOLDER, CLEAR_GAIN = 3.0, 0.005
LINE_DOUBT = 0.6  # the linear model's variances are better known than those of the curves


def propose(contest: Contest) -> Iterator[Member]:
    base, latest = contest.foundations[0].slopes, contest.foundations[-1].slopes
    study, is_smooth = base.study, contest.shared == "auto"
    columns = _smooth_columns(study) if is_smooth else np.empty(0, int)
    similarities = [each for each in _of_blocks(study) if is_smooth or type(each) is Dot]
    if not (similarities or len(columns)):
        return
    contest.report("Fitting kernels", 0.0)
    process = _learn(base, columns, similarities)
    if process is None:
        return
    # A classifier's readings hide how sure it could be, so validation says how far to go.
    last = process.loss_of(base.validated.links)
    while not process.likelihood.is_quadratic and process.loss < last - 4 * CLEAR_GAIN:
        bolder = replace(process, scale=BOLDER * process.scale, start=process.mode.links)
        last, process = process.loss, bolder if bolder.loss < process.loss else process
    for curve in process.curves:
        is_strong = process.scale * curve.amplitude * process.mode.precision[:, -1].mean() > 1
        if is_strong and isinstance(curve, ByTask) and isinstance(curve.similarity, Matern):
            contest.task_kernel = curve.similarity  # each task's own curve stands out of the noise
    is_linear = all(type(each) is Dot for each in similarities) and not len(columns)
    member = process.member("linear, on many features" if is_linear else "kernel")
    yield replace(member, is_nonlinear=not is_linear)
    # An interaction takes some of what the features say, and has nothing for a new level.
    if latest.study.given is not None:
        beside = replace(process, study=latest.study, start=process.mode.links)
        member = beside.member(f"{member.name}, with a low-rank interaction")
        yield replace(member, is_nonlinear=not is_linear, has_posterior=False, on_levels=None)


def learn_shapes(study: Study, targets: Sequence[tuple[Ints, Floats]]) -> list[Basis]:
    """For targets that share them. Each has its rows, and its standardised values there."""
    similarities, columns = _of_blocks(study), _smooth_columns(study)
    if len(columns):
        rng, design, pieces = np.random.default_rng(study.seed), study.inputs.design, []
        chosen = sorted(targets, key=lambda target: -len(target[0]))[: 3 * MOST_PIECES]
        matern = _ranked(study, columns)
        for group, (rows, z) in enumerate(chosen):
            places = _pieces(np.zeros(len(rows), int), rng)[: -(-MOST_PIECES // len(chosen))]
            for some in places:
                X, ones = design[rows[some]], np.ones((1, len(some), len(some)))
                fixed = np.array([ones[0], X @ X.T / X.shape[1]])
                straight = X[:, columns]
                ranks = bent(straight, matern.knots, matern.heights)
                pieces.append(Piece(z[some, None], ones[0, 0], fixed, ones, straight, ranks, group))
        first = np.tile([0.1, 0.2, 0.5, 0.3], (len(chosen), 1))
        similarities.append(_shaped(matern, maximize_evidence(pieces, first, np.ones(4))))
    return [basis_for(study, similarity, FAINTEST) for similarity in similarities]


def _learn(base: Mixed, columns: Ints, similarities: list[Similarity]) -> Process | None:
    study, likelihood = base.study, base.fit.likelihood
    links = np.where(np.isnan(base.validated.links), base.fit.fitted, base.validated.links)
    value, information = likelihood.working(study.y[:, None], links, least=0.2)
    precision = information.mean(axis=1, keepdims=True)
    z = links + (value - links) * information / precision - study.offset - base.fit.coef[:, 0]
    noise = 1 / (study.weight * precision[:, 0])
    unit, spread = 1 / precision.mean(), float(np.sqrt(np.average(z**2, 0, 1 / noise).mean()))
    if not spread > 0:
        return None
    lines = Lines(base, spread)
    has_own = len(study.task_sizes) > 1 and study.task_sizes.max() > 1 and len(study) <= OWN_ROWS
    features, matern = lines.features(), _ranked(study, columns)
    points = [similarity.points(study.inputs) for similarity in similarities]
    sizes = [s.diagonal(p).mean() or 1.0 for s, p in zip(similarities, points, strict=True)]

    def piece(rows: Ints) -> Piece:
        same = study.task[rows, None] == study.task[rows]
        masks = np.array([np.ones(same.shape), same][: 1 + has_own])
        fixed = [as_dense(each[rows] @ each[rows].T) for each in features]
        for similarity, each, size in zip(similarities, points, sizes, strict=True):
            fixed += [*(masks * similarity.between(each[rows], each[rows]) / size)]
        straight = study.inputs.design[rows][:, columns]
        ranks = bent(straight, matern.knots, matern.heights)
        masks = masks if len(columns) else masks[:0]
        return Piece(z[rows], noise[rows], np.array(fixed), masks, straight, ranks)

    pieces = [piece(rows) for rows in _pieces(study.task, np.random.default_rng(study.seed))]
    count = len(similarities) + bool(len(columns))
    first = np.tile([0.5, 0.1][: 1 + has_own], count) * unit / count
    ones = np.ones(len(features))
    doubt = np.concatenate([LINE_DOUBT * ones, np.ones(len(first) + 1)])
    found = maximize_evidence(pieces, np.concatenate([ones, first, [0.7]])[None], doubt)
    linear = np.concatenate([ones, 0 * first, [1.0]])[None]
    evidence = total_loss(pieces, linear, found.stretch, found.bend) - found.loss
    if study.inputs.sparse is None and not evidence > LEAST_EVIDENCE:
        return None
    variances = found.variances
    if has_own and len(columns):
        variances = _without_own(pieces, found, len(features), unit)
    factors, amplitudes, (left,) = np.split(variances[0], [len(features), -1])
    if len(columns):
        similarities = [*similarities, _shaped(matern, found)]
        points, sizes = [*points, similarities[-1].points(study.inputs)], [*sizes, 1.0]

    def faint(amplitude: float) -> float:
        return float(np.clip(LEFT_OUT * left * unit / amplitude, FAINTEST, 0.1))

    curves: list[Shared | ByTask] = []
    for j, (shared, *own) in enumerate(amplitudes.reshape(count, -1)):
        if shared > FAINT_SHARED * left * unit:
            basis = basis_for(study, similarities[j], faint(shared))
            is_open = len(study) <= OPEN_ROWS
            curves.append((Open if is_open else Shared)(basis, points[j], shared / sizes[j]))
        if own and own[0] > FAINT_OWN * left * unit:
            curves.append(
                ByTask(similarities[j], points[j], study.task, own[0] / sizes[j], faint(own[0]))
            )
    scale, share = 1 / left, sum(len(piece.z) for piece in pieces) / len(study)
    if likelihood.is_quadratic and isinstance(likelihood, NumericLikelihood):
        likelihood, scale = likelihood.scaled(left), 1.0
    n_lengths = np.sum(found.stretch > found.stretch.max(initial=0.0) / 10)
    degrees = share * (len(first) + n_lengths) / 2
    degrees += 0.0 if base.slopes is None else base.slopes.degrees
    lines = replace(lines, factors=factors)
    covariance = Covariance([*lines.joined(), *curves], len(study))
    return Process(
        study, base.splits, lines, curves, covariance, likelihood, degrees, links[:, None], scale
    )


def _without_own(pieces: list[Piece], found: Estimate, n_lines: int, unit: float) -> Floats:
    """The variances, with none for Matérn's curve of each task unless that is clearly needed.

    The tasks' effects may stand in for it, or the noise.
    """
    options = np.tile(found.variances, (2, 1, 1))
    options[0, 0, 2:n_lines] = options[0, 0, 2:n_lines].clip(min=1.0)
    options[1, 0, -1] += options[1, 0, -2] / unit
    options[:, 0, -2] = 0.0
    losses = [total_loss(pieces, each, found.stretch, found.bend) for each in options]
    is_needed = min(losses) > found.loss + OWN_EVIDENCE
    return found.variances if is_needed else options[np.argmin(losses)]


def _of_blocks(study: Study) -> list[Similarity]:
    found: list[Similarity] = []
    for block in study.blocks:
        found.append(Dot(block.start, block.stop))
        values = np.asarray(found[-1].points(study.inputs).data)
        if len(study) <= LARGE_ROWS and _are_counts(values):
            found.append(Tanimoto(block.start, block.stop))
    return found


def _are_counts(values: Floats) -> bool:
    """Or bits. The reader scales them, so they are known by how often one value recurs."""
    commonest = np.unique(values[:10_000], return_counts=True)[1].max(initial=0)
    return bool((values > 0).all() and 3 * commonest > len(values[:10_000]))


def _smooth_columns(study: Study) -> Ints:
    is_possible = FEWEST_ROWS <= len(study) <= LARGE_ROWS
    return np.arange(1, study.inputs.design.shape[1] if is_possible else 1)


def _ranked(study: Study, columns: Ints) -> Matern:
    """With each column bent all the way to its ranks, which have about the same spread."""
    sample = study.inputs.design[:: len(study) // 2000 + 1, columns]
    knots = np.quantile(sample, np.linspace(0, 1, N_KNOTS), axis=0).T
    ranks = np.sign(knots[:, :, None] - knots[:, None]).mean(axis=2)
    heights = ranks * (sample.std(axis=0) / (ranks.std(axis=1) + 1e-9))[:, None]
    heights -= bent(np.zeros((1, len(columns))), knots, heights).T
    return Matern(columns, np.zeros(len(columns)), knots, heights)


def _shaped(ranked: Matern, found: Estimate) -> Matern:
    heights = ranked.heights * (found.stretch * found.bend)[:, None]
    return replace(ranked, slopes=found.stretch * (1 - found.bend), heights=heights)


def basis_for(study: Study, similarity: Similarity, faint: float) -> Basis:
    rows = np.random.default_rng(study.seed).permutation(len(study))[:CANDIDATES]
    most = max(FEWEST_LANDMARKS, FEATURE_CELLS // len(study))
    return Basis.of(similarity, similarity.points(study.inputs.take(rows)), most, faint)


def _pieces(task: Ints, rng: np.random.Generator) -> list[Ints]:
    """Each has a few tasks or more, and enough rows of each to see its own curve."""
    if len(task) <= ONE_PIECE:
        return [np.arange(len(task))]
    order = np.lexsort((rng.random(len(task)), task))
    place = np.arange(len(task)) - np.searchsorted(task[order], task[order])
    bunch = np.cumsum(place % TASK_ROWS == 0)
    order = order[np.argsort(rng.random(bunch[-1] + 1)[bunch], kind="stable")]
    order = order[: PIECE_ROWS * MOST_PIECES]
    return np.array_split(order, -(-len(order) // PIECE_ROWS))
