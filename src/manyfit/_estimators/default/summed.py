"""The plain model with one grouping, on all rows of a Dask frame, which stay on the workers."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
from distributed import Client, Future

from manyfit._default.calibrate import Outcome
from manyfit._default.plain import plain_model, plain_problem, plain_terms, sampling_of, weight_sums
from manyfit._default.study import Study
from manyfit._estimators.cluster.remote import Held, RemoteData
from manyfit._estimators.cluster.sample import SampledFrame
from manyfit._estimators.cluster.shuffle import COUNT, ROW, TARGET, table_of
from manyfit._estimators.default import reporting
from manyfit._estimators.default.formula import on_design, products_of, with_formula_of
from manyfit._estimators.default.inference import concluded
from manyfit._estimators.default.prepare import Prepared, column_notes, observations
from manyfit._estimators.default.screening import Screening, report_typos
from manyfit._estimators.default.target import Target
from manyfit._estimators.default.unidentified import report_unidentified
from manyfit._methods.mixed.blocks import fit_blocks
from manyfit._methods.mixed.fit import fit_mixed
from manyfit._model.design import Design
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.products import DesignWithProducts
from manyfit._model.terms.base import Inputs, Term
from manyfit._model.terms.smearing import Smearing
from manyfit._predictors.roles import RolePredictor
from manyfit._table.assignment import Assignment
from manyfit._table.features import read_features
from manyfit._table.roles import Roles, read_offset_and_time
from manyfit._table.typos import Cell
from manyfit._typing import Floats, Ints

NOTE = "The model was fitted on all rows of the Dask frame, on its workers."


@dataclass(frozen=True)
class _Tally:
    """What the client is told of a partition."""

    sizes: Ints  # of its tasks
    weight: float
    n_observations: float
    typos: dict[str, list[Cell]]
    columns: list[Floats]  # for each feature, a few values and their weights: (2, n)
    weights: Floats  # the `weight_sums` of the rows that are fitted


def fit_summed(
    frame: SampledFrame, assignment: Assignment, pilot: Prepared, target: Target,
    meaning: str,
) -> tuple[RolePredictor, dict[str, list[str] | Floats]]:  # fmt: skip
    """The `pilot`, a sample with this `target`, gives the features, the loss and a start."""
    client, roles, study = frame.client, pilot.roles, pilot.study
    read = client.map(
        _read, frame.by_task(), roles=replace(roles, groupings=[]), meaning=meaning,
        like=study.take(np.arange(0)), target=replace(target, y=target.y[:0]), pure=False,
    )  # fmt: skip
    tallies: list[_Tally] = client.gather(client.map(_tally_of, read, pure=False))
    unit = sum(own.weight for own in tallies) / sum(own.n_observations for own in tallies)
    (task,), design = roles.groupings, _design(tallies, study.n_categories)
    roles = replace(roles, groupings=[replace(task, index=frame.index)], design=design)
    typos = {key: [cell for own in tallies for cell in own.typos[key]] for key in tallies[0].typos}
    notes = [NOTE, *report_typos(typos), *column_notes(roles, assignment)]

    if products := products_of(roles, assignment):  # any centre and scale give the same model
        design = DesignWithProducts.extend(design, products)
        roles = replace(roles, design=design.standardised(study.inputs.values, study.weight))
    study = with_formula_of(on_design(study, roles.design), roles, assignment, unit)
    like = study.take(np.arange(0))
    blocks = client.map(_problem, read, like=like, design=roles.design, unit=unit, pure=False)
    del read  # each is freed as soon as its block is made
    layout = tuple(np.array([[0, len(own.sizes)]]) for own in tallies)
    data = RemoteData(blocks, len(frame.index), design.width, frame.n_rows, 1, client, layout)
    fit = fit_blocks(data, plain_problem(study), fit_mixed(plain_problem(study), rough=True))
    fit.status.note()

    levels = frame.index.lookup(task.index.columns())[study.inputs.levels]
    study = replace(study, inputs=replace(study.inputs, levels=levels), n_levels=[len(frame.index)])
    doubts = report_unidentified(roles, fit)
    terms = plain_terms(study, fit)
    if isinstance(fit.likelihood, LogLink) and study.y.any():
        firsts = np.cumsum([0] + [len(own.sizes) for own in tallies[:-1]]).tolist()
        terms.append(_smearing(client, blocks, firsts, terms, fit.likelihood))
    outcome = Outcome(plain_model(fit, terms), fit.covariance, [], notes=doubts)
    prepared = replace(pilot, roles=roles, study=study, notes=notes)
    count, total, logs = np.sum([own.weights for own in tallies], axis=0)
    sampling = sampling_of(fit, np.array([count, total / unit, logs - count * np.log(unit)]))
    predictor = RolePredictor(
        roles, outcome.model, target.classes, [np.concatenate([own.sizes for own in tallies])],
        unit, fit.covariance, True, reporting.summarize(prepared, outcome, frame.n_rows),
        sampling=sampling,
    )  # fmt: skip
    return concluded(predictor, study), reporting.results(prepared, outcome)


def _read(part: pd.DataFrame, roles: Roles, like: Study, target: Target, meaning: str) -> Held:
    """A partition's study, still without a design and with the user's weights, and its tally."""
    part = part.sort_values(ROW)
    table, places = table_of(part), range(roles.schema.n_columns)
    task, weight = (part.index - part.index.min()).to_numpy(), part[COUNT].to_numpy(float)
    inputs = Inputs(
        read_features(roles.features, table, places, quiet=True), np.empty((len(part), 0)),
        task[:, None], read_offset_and_time(table, places, roles.exposure, None)[0],
    )  # fmt: skip
    y = Target.read(part[TARGET], weight > 0, target.loss, classes=target.classes).y
    merged, count = observations(inputs, y, weight, meaning, is_plain=True)
    rows, trust = np.arange(len(y)) if merged is None else merged, np.zeros(len(y))
    trust[rows] = 1.0
    screening = Screening(
        table, roles.features, roles.exposure, replace(target, y=y), inputs, trust
    )
    found = {} if roles.fences is None else screening.find(is_plain=True)  # or typos are kept
    typos = {
        outcome: [cell._replace(row=int(part[ROW].iloc[cell.row])) for cell in cells]
        for outcome, cells in found.items()
    }
    kept, unit, n_tasks = trust[rows] > 0, weight.sum() / count.sum(), int(task.max()) + 1
    study = replace(
        like, inputs=screening.inputs.take(rows[kept]), y=y[rows[kept]], weight=unit * count[kept],
        n_levels=[n_tasks],
    )  # fmt: skip
    pairs = zip(study.inputs.values.T, study.n_categories, strict=True)
    columns = [_condensed(values, study.weight, n_levels > 0) for values, n_levels in pairs]
    sums = weight_sums(study.weight)
    return Held([study], _Tally(study.task_sizes, weight.sum(), count.sum(), typos, columns, sums))


def _tally_of(read: Held) -> _Tally:
    tally: _Tally = read.total
    return tally


def _condensed(values: Floats, weight: Floats, is_category: bool) -> Floats:
    """A few weighted values with the same categories or moments, and as many empty cells."""
    is_empty = np.isnan(values)
    if is_category or is_empty.all():
        distinct, codes = np.unique(values, return_inverse=True)
        return np.array([distinct, np.bincount(codes, weight)])
    empty = [(np.nan, weight[is_empty].sum())] if is_empty.any() else []
    values, weight = values[~is_empty], weight[~is_empty]
    mean = values[0] + np.average(values - values[0], weights=weight)
    spread, half = np.average((values - mean) ** 2, weights=weight) ** 0.5, weight.sum() / 2
    return np.array([(mean - spread, half), (mean + spread, half), *empty]).T


def _design(tallies: list[_Tally], n_categories: Ints) -> Design:
    """That which all rows would give."""
    parts = [
        Design.learn(np.zeros((1, 0)), n_categories[:0], np.ones(1), contrasts=True, clip=False)
    ]
    for j in range(len(n_categories)):
        values, weight = np.hstack([own.columns[j] for own in tallies])
        own = Design.learn(values[:, None], n_categories[[j]], weight, contrasts=True, clip=False)
        parts.append(replace(own, source=own.source + j))
    return Design(
        *(np.concatenate([getattr(own, f.name) for own in parts]) for f in fields(Design))
    )


def _problem(read: Held, like: Study, design: Design, unit: float) -> Held:
    own = read.values[0]
    study = replace(
        like, inputs=own.inputs, y=own.y, weight=own.weight / unit, n_levels=own.n_levels
    )
    return Held([plain_problem(on_design(study, design))])


def _smearing(
    client: Client, blocks: list[Future], firsts: list[int], terms: list[Term], likelihood: LogLink
) -> Smearing:
    """That which all rows would give. `firsts` has the number of each block's first task."""
    model = client.scatter(Held([terms, likelihood]), broadcast=True, hash=False)

    def sums(term: Smearing, is_new: bool) -> Floats:
        parts = client.map(_sums, blocks, firsts, model=model, term=term, is_new=is_new, pure=False)
        return np.sum(client.gather(parts), axis=0)

    term = Smearing().shifted(sums(Smearing(), False))
    return term.for_new([sums(term, True)])


def _sums(block: Held, first: int, model: Held, term: Smearing, is_new: bool) -> Floats:
    (own,), (terms, likelihood) = block.values, model.values
    inputs = Inputs(own.X[:, :0], own.X, first + own.groupings[0].codes[:, None], own.offset[:, 0])
    inputs = inputs.as_new() if is_new else inputs
    return term.sums(terms, inputs, own.y, own.weight, likelihood, own.offset, True)
