"""Images as tasks: one task an image, one row a visible pixel."""

import numpy as np
from scipy import sparse

from manyfit._checks import check_share, draw_seed
from manyfit._typing import Array, RandomState


def pixel_tasks(
    images: Array, share: float, *, first_task: int = 0, random_state: RandomState = 0
) -> tuple[sparse.csr_array, Array, Array]:
    """Show a random `share` of each image's pixels.

    An image's weights are then the image itself, so ``coef_`` fills in the pixels not shown.

    Returns
    -------
    X : sparse matrix of shape (n_visible, 1 + n_pixels)
        The image's number, counted from `first_task`, then a one-hot code of the pixel.
    y : array of shape (n_visible,)
        The pixel's grey level.
    visible : boolean array shaped like `images`
    """
    check_share("share", share)
    flat = np.asarray(images, float).reshape(len(images), -1)
    n_images, n_pixels = flat.shape
    shown = np.arange(n_pixels) < max(1, round(share * n_pixels))
    rng = np.random.default_rng(draw_seed(random_state))
    visible = rng.permuted(np.tile(shown, (n_images, 1)), axis=1)
    image, pixel = np.nonzero(visible)
    task = sparse.csr_array((first_task + image[:, None]).astype(float))
    X = sparse.hstack([task, sparse.eye_array(n_pixels, format="csr")[pixel]], format="csr")
    return sparse.csr_array(X), flat[image, pixel], visible.reshape(np.shape(images))
