"""Anderson mixing for a fixed-point iteration that does not expand."""

import numpy as np

from manyfit._typing import Array


class Anderson:
    """Extrapolates from the last few steps, and takes a guess back if it made the step longer."""

    def __init__(self, size: int, memory: int = 10) -> None:
        self.step_changes = np.empty((memory, size))
        self.image_changes = np.empty((memory, size))
        self.gram = np.empty((memory, memory))
        self.reset()

    def reset(self) -> None:
        self.count = 0
        self.last: tuple[Array, Array] | None = None

    def next(self, point: Array, step: Array) -> Array:
        """Where to go from `point`, when the plain iteration would go to `point + step`."""
        image = point + step
        if self.last is None:
            self.last = image, step
            return image
        last_image, last_step = self.last
        if self.count and step @ step > last_step @ last_step:
            self.reset()
            return last_image
        slot = self.count % len(self.gram)
        self.count += 1
        used = min(self.count, len(self.gram))
        self.step_changes[slot], self.image_changes[slot] = step - last_step, image - last_image
        changes = self.step_changes[:used]
        self.gram[slot, :used] = self.gram[:used, slot] = changes @ changes[slot]
        self.last = image, step
        gram = self.gram[:used, :used]
        ridge = 1e-10 * (gram.trace() + step @ step) + 1e-300
        shares = np.linalg.solve(gram + ridge * np.eye(used), changes @ step)
        return image - shares @ self.image_changes[:used]
