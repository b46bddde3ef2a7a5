"""Type aliases used throughout."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]
"""An array whose type the user's table decides, such as labels."""

UserTable: TypeAlias = Any
"""A frame, column, array or matrix as the user gives it or gets it back, in any library."""

RandomState: TypeAlias = "int | np.random.RandomState | np.random.Generator | None"
"""In quotes, since a model that only predicts should not wait for `numpy.random`."""

Splitter: TypeAlias = Any
"""A number of folds, one of scikit-learn's splitters, which have no types, or pairs of rows."""
