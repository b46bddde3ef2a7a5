"""From LightGBM's text form of a model to a `Forest`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from manyfit._model.terms.trees import Forest

CATEGORICAL, DEFAULT_LEFT, MISSING_IS_NAN = 1, 2, 8  # the bits of a split's decision_type


def read_forest(texts: Sequence[str], n_outputs: int, scale: float = 1.0) -> Forest:
    """The mean of several models, times `scale`. A tree with no split adds nothing."""
    text = "".join(own.partition("end of trees")[0] for own in texts)
    output = np.array(re.findall(r"\nTree=(\d+)", text), int) % n_outputs
    sizes = np.array(re.findall(r"\nnum_leaves=(\d+)", text), int)
    is_grown = sizes > 1
    output, sizes = output[is_grown], sizes[is_grown]
    is_leaf = np.arange(sizes.max(initial=2)) < sizes[:, None]
    is_split = is_leaf[:, 1:]

    def joined(name: str) -> np.ndarray:
        lines = re.findall(f"\n{name}=(.*)", text)
        lines = lines if name.startswith("cat_") else list(compress(lines, is_grown))
        return np.fromstring(" ".join(lines), sep=" ")

    def padded(name: str, used: np.ndarray, dtype: type, filler: int = 0) -> np.ndarray:
        out: np.ndarray = np.full(used.shape, filler, dtype)
        out[used] = joined(name)
        return out

    # A child is a later split, or the complement of a leaf's number.
    word = np.min_scalar_type(2 ** is_leaf.shape[1] - 1).type
    children = np.array([padded(f"{side}_child", is_split, int) for side in ("left", "right")])
    below, tree = np.zeros(children.shape, word), np.arange(len(sizes))
    for split in reversed(range(is_split.shape[1])):
        child = children[..., split]
        deeper = np.bitwise_or(*below[:, tree, child.clip(min=0)])
        leaf = np.left_shift(word(1), (~child).clip(min=0).astype(word))
        below[..., split] = np.where(child < 0, leaf, deeper) * is_split[:, split]

    threshold, kind = padded("threshold", is_split, float), padded("decision_type", is_split, int)
    is_set = kind & CATEGORICAL > 0
    # A column that had no empty cell in training takes one for 0.
    empty_left = np.where(kind & MISSING_IS_NAN, kind & DEFAULT_LEFT > 0, threshold >= 0) & ~is_set
    ends = joined("cat_boundaries")  # each tree's start again from 0
    n_words = np.zeros(is_split.shape, np.int32)
    n_words[is_set] = np.diff(ends)[ends[1:] > 0]
    threshold[is_set] = np.cumsum(n_words[is_set]) - n_words[is_set]
    value = padded("leaf_value", is_leaf, float) * (scale / max(len(texts), 1))
    return Forest(
        padded("split_feature", is_split, np.int32, -1), threshold, n_words, empty_left,
        below[0], below[1], joined("cat_threshold").astype(np.uint32), value,
        padded("leaf_weight", is_leaf, np.float32), output,
    )  # fmt: skip


def compact(forest: Forest) -> Forest:
    """Without the digits that no answer shows, so that a model's file compresses well."""
    return replace(forest, value=_rounded(forest.value, 20), mass=_rounded(forest.mass, 6))


def _rounded(values: np.ndarray, bits: int) -> np.ndarray:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
