"""From LightGBM's text form of a model to a `Forest`."""

from collections.abc import Sequence

import numpy as np

from manyfit._model.terms.trees import Forest

CATEGORICAL, DEFAULT_LEFT, MISSING_IS_NAN = 1, 2, 8  # the bits of a split's decision_type


def read_forest(texts: Sequence[str], n_outputs: int, scale: float = 1.0) -> Forest:
    """The mean of several models, times `scale`. A tree with no split adds nothing."""
    trees = [
        (number % n_outputs, dict(line.split("=") for line in block.splitlines()[1:] if line))
        for text in texts
        for number, block in enumerate(text.partition("end of trees")[0].split("\nTree=")[1:])
    ]
    trees = [(output, fields) for output, fields in trees if fields["num_leaves"] != "1"]
    sizes = np.array([int(fields["num_leaves"]) for _, fields in trees], int)
    is_leaf = np.arange(sizes.max(initial=2)) < sizes[:, None]
    is_split = is_leaf[:, 1:]

    def joined(name: str) -> np.ndarray:
        return np.array(" ".join(fields.get(name, "") for _, fields in trees).split(), float)

    def padded(name: str, used: np.ndarray, dtype: type, filler: int = 0) -> np.ndarray:
        out: np.ndarray = np.full(used.shape, filler, dtype)
        out[used] = joined(name)
        return out

    # A child is a later split, or the complement of a leaf's number.
    word = np.uint32 if is_leaf.shape[1] <= 32 else np.uint64
    children = np.array([padded(f"{side}_child", is_split, int) for side in ("left", "right")])
    below, tree = np.zeros(children.shape, word), np.arange(len(trees))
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
        padded("leaf_weight", is_leaf, np.float32), np.array([output for output, _ in trees], int),
    )  # fmt: skip
