"""A dictionary learned from some of each image's pixels, beside one from whole images.

Both fill in new images from the same visible pixels. Grey levels run from 0 to 1.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.linear_model import lasso_path
from sklearn.model_selection import ShuffleSplit

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.linear.estimators import MultiTaskRegressor
from manyfit._typing import Array
from manyfit.datasets._pixels import pixel_tasks
from manyfit.sharing._dictionary import Dictionary

NEW_SHARE = 0.2  # of the images, which neither dictionary is learned from
LEARNING_ALPHAS = (0.1, 0.3, 1.0)
CODING_ALPHAS = np.geomspace(1.0, 0.01, 9)  # as scikit-learn's `sparse_encode` counts them
N_TUNING_IMAGES = 150
N_SHOWN = 16


@dataclass(frozen=True)
class _Filled:
    images: Array  # flat, one a row
    atoms: Array  # the most used first


def run(quick: bool = False) -> Result:
    images = load_digits().images / 16
    return fill_in(images[:100], n_atoms=4) if quick else fill_in(images)


def fill_in(images: Array, share: float = 0.5, n_atoms: int = 32) -> Result:
    """Run the experiment on (n_images, height, width), of which `share` of the pixels are seen."""
    images = np.random.default_rng(0).permutation(images).astype(float)
    flat, n_old = images.reshape(len(images), -1), round((1 - NEW_SHARE) * len(images))
    X, y, visible = pixel_tasks(flat, share)
    cut = int(visible[:n_old].sum())
    model = MultiTaskRegressor(
        0, Dictionary(n_atoms, alpha=0.0), shared_alpha=0.0, fit_intercept=False,
        standardize=False, tol=1e-3, cv=ShuffleSplit(1, test_size=0.15, random_state=0),
    )  # fmt: skip
    model = model.fit(X[:cut], y[:cut]).adapt(X[cut:], y[cut:])
    ours = _Filled(model.coef_[n_old:], model.components_)
    theirs = _from_whole_images(flat, visible, n_old, n_atoms)
    old, new = (flat[:n_old], visible[:n_old]), (flat[n_old:], visible[n_old:])
    errors = {
        "manyfit, training images": _error(model.coef_[:n_old], *old),
        "manyfit, new images": _error(ours.images, *new),
        "scikit-learn from whole images, new images": _error(theirs.images, *new),
        "mean image, new images": _error(flat[:n_old].mean(axis=0), *new),
    }
    numbers = {
        "share": share, "n_atoms": n_atoms, "n_training_images": n_old,
        "n_new_images": len(flat) - n_old, "radius": model.sharing_.radius, "hidden_rmse": errors,
    }  # fmt: skip
    figures = "; ".join(f"{name} {error:.3f}" for name, error in errors.items())
    summary = f"RMSE on hidden pixels, with {share:.0%} visible: {figures}."
    return Result(_figure(images[n_old:], visible[n_old:], share, ours, theirs), numbers, summary)


def _from_whole_images(flat: Array, visible: Array, n_old: int, n_atoms: int) -> _Filled:
    """scikit-learn's dictionary, with both of its strengths chosen to fill in training images."""
    mean, tuning = flat[:n_old].mean(axis=0), slice(min(n_old, N_TUNING_IMAGES))
    trials = []
    for alpha in LEARNING_ALPHAS:
        learner = MiniBatchDictionaryLearning(n_atoms, alpha=alpha, max_iter=10, random_state=0)
        atoms = learner.fit(flat[:n_old] - mean).components_
        paths = _lasso_paths(atoms, flat[tuning] - mean, visible[tuning])
        for step, codes in enumerate(paths):
            error = _error(mean + codes @ atoms, flat[tuning], visible[tuning])
            trials.append((error, step, atoms))
    _, step, atoms = min(trials, key=lambda trial: trial[0])
    codes = _lasso_paths(atoms, flat[n_old:] - mean, visible[n_old:])[step]
    return _Filled(mean + codes @ atoms, atoms[np.argsort(-(codes**2).sum(axis=0))])


def _lasso_paths(atoms: Array, flat: Array, visible: Array) -> Array:
    """(n_alphas, n_images, n_atoms): the codes from each image's visible pixels."""
    paths = [
        lasso_path(
            atoms.T[seen], image[seen], alphas=CODING_ALPHAS / seen.sum(), tol=1e-3, max_iter=50_000
        )[1]
        for image, seen in zip(flat, visible, strict=True)
    ]
    return np.transpose(paths, (2, 0, 1))


def _error(filled: Array, flat: Array, visible: Array) -> float:
    return float(np.sqrt(np.mean((filled.clip(0, 1) - flat)[~visible] ** 2)))


def _figure(images: Array, visible: Array, share: float, ours: _Filled, theirs: _Filled) -> Figure:
    from matplotlib import colormaps

    flat, shape = images.reshape(len(images), -1), images.shape[1:]
    grey = colormaps["gray_r"].with_extremes(bad="#9ecae1")
    rows = {
        "New images": (flat, grey),
        "Visible pixels\n(blue is hidden)": (np.where(visible, flat, np.nan), grey),
        f"manyfit, learned from\n{share:.0%} of the pixels": (
            np.where(visible, flat, ours.images), grey,
        ),
        "scikit-learn, learned\nfrom whole images": (np.where(visible, flat, theirs.images), grey),
        "manyfit's\nmost used atoms": (_centred_on_half(ours.atoms), "RdBu_r"),
        "scikit-learn's\nmost used atoms": (_centred_on_half(theirs.atoms), "RdBu_r"),
    }  # fmt: skip
    figure = new_figure(9.0, 0.7 + 2.6 * shape[0] / shape[1])
    for axes, (label, (values, colours)) in zip(
        figure.subplots(len(rows)), rows.items(), strict=True
    ):
        tiles = values[:N_SHOWN].reshape(-1, *shape)
        for place, tile in enumerate(tiles):
            extent = (place + 0.04, place + 0.96, 0, 0.92 * shape[0] / shape[1])
            axes.imshow(tile, cmap=colours, vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.set(xlim=(0, N_SHOWN), xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
    return figure


def _centred_on_half(atoms: Array) -> Array:
    return 0.5 + 0.5 * atoms / np.abs(atoms).max(axis=1, keepdims=True)
