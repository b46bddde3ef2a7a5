"""The one way in which functions are compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from manyfit._typing import Array


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, without the GIL, and keep the result on disk if anywhere is writable.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"reassoc", "contract"},
        "error_model": "numpy",
    }
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder
        return numba.njit(**options)(function)


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """In compiled code, start loading an address into the cache. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading, keep, as_data = word(0), word(3), word(1)
        builder.call(
            function, [builder.inttoptr(arguments[0], pointer), for_reading, keep, as_data]
        )

    return numba.types.void(numba.types.intp), generate


@jit
def fetch_ahead(X: Array, rows: Array, i: int) -> None:
    """Start loading a row of X that comes soon after `rows[i]`.

    Rows in no order would each wait for memory, which makes a pass five times slower.
    """
    ahead = np.intp(X.ctypes.data) + rows[min(i + 8, len(rows) - 1)] * X.strides[0]
    for offset in range(0, min(X.shape[1] * X.itemsize + 63, 1024), 64):
        _prefetch(ahead + offset)  # type: ignore[call-arg]
