"""Each row's prediction, on the link's scale, split into a baseline and a part for each column."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from manyfit._checks import preview
from manyfit._model.matrices import row_chunks
from manyfit._model.products import monomials
from manyfit._model.terms.base import Inputs
from manyfit._predictors.results import frame
from manyfit._predictors.words import by_word
from manyfit._table.blocks import block_sources
from manyfit._table.table import as_table
from manyfit._typing import Floats, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor


def explain(predictor: "RolePredictor", X: UserTable, label: object, words: bool) -> UserTable:
    table, schema = as_table(X), predictor.roles.schema
    inputs = replace(predictor.read(table), trials=None)  # the link is that of one trial
    width = inputs.design.shape[1] + schema.n_columns + len(block_sources(predictor.roles.blocks))
    chunks = row_chunks(len(inputs), predictor.model.intercepts.shape[1] * width // 8)
    if words:
        found = ((rows, _parts(predictor, inputs.take(rows), label)[1]) for rows in chunks)
        return by_word(predictor.roles, table, schema.align(table, predictor.estimator), found)
    parts = np.vstack([_parts(predictor, inputs.take(rows), label)[0] for rows in chunks])
    names = ["baseline", *map(schema.name, range(schema.n_columns))]
    return table.beside(frame(zip(names, parts.T, strict=True), table.own_library))


def _parts(predictor: "RolePredictor", inputs: Inputs, label: object) -> tuple[Floats, Floats]:
    """The baseline, then a part for each column of X; and those of the sparse features."""
    roles, parts, mean = (
        predictor.roles,
        predictor.model.explain(inputs),
        predictor.model.mean(inputs),
    )
    rows, output = np.arange(len(inputs)), np.zeros(len(inputs), int)
    if parts.baseline.shape[1] > 1:
        output += mean.argmax(axis=1) if label is None else _class_position(predictor, label)
    out = np.zeros((roles.schema.n_columns + 1, len(inputs)))
    out[0] = parts.baseline[rows, output] + parts.design[rows, output, 0]
    np.add.at(out, [f.column + 1 for f in roles.features], parts.values[rows, output].T)
    np.add.at(out, block_sources(roles.blocks) + 1, parts.sparse[rows, output].T)
    # A product's part is split evenly between its features.
    terms, columns = monomials(roles.design), np.append(0, roles.term_columns() + 1)
    for term, part in zip(terms[1:], parts.design[rows, output, 1:].T, strict=True):
        np.add.at(out, columns[list(term)], part / len(term))
    for ids, part in zip(roles.groupings, parts.levels[rows, output].T, strict=True):
        out[ids.columns[-1] + 1] += part
    if roles.time is not None:
        out[roles.time + 1] += parts.time[rows, output]
    if roles.exposure is not None:
        out[roles.exposure + 1] += inputs.offset
    # Averaging over what is unknown of the effects moves the link a little.
    link = predictor.model.likelihood.link_of_mean(mean)
    if link is not None:
        is_owned = bool(roles.groupings) and link.shape[1] == 1
        owner = roles.groupings[0].columns[-1] + 1 if is_owned else 0
        out[owner] += link[rows, output] - out.sum(axis=0)
    return out.T, parts.sparse[rows, output]


def _class_position(predictor: "RolePredictor", label: object) -> int:
    assert predictor.labels is not None
    known = predictor.labels.tolist()
    if label not in known:
        raise ValueError(f"label={label!r} is not a class; the classes are {preview(known)}.")
    return known.index(label)
