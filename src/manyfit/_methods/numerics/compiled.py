"""The one way in which functions are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, is_jitted

from manyfit._typing import Floats, Ints

Function = TypeVar("Function", bound=Callable[..., object])

OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def jit(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the result on disk if that can be written.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning. Import what
    it calls or reads from other modules by name, so that the cache sees it.
    """
    try:
        # Numba's cache looks at one file, though compiled code holds a copy of all that it calls.
        # Its files are named after the function, so a name with the stamp keeps old code out.
        function.__qualname__ += "_" + _stamp(function)
        compiled = numba.njit(cache=True, **OPTIONS)(function)
    except (OSError, RuntimeError):  # no source file, or no writable folder
        compiled = numba.njit(**OPTIONS)(function)
    with suppress(AttributeError):
        _adjust(compiled)
    return cast(Function, compiled)


def _stamp(function: Any) -> str:
    """A digest of this file, the function's file, and the code and numbers that it imports."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    digest.update(Path(function.__code__.co_filename).read_bytes())
    for value in function.__globals__.values():
        if is_jitted(value):
            digest.update(value.py_func.__qualname__.encode())
        elif isinstance(value, int | float):
            digest.update(repr(value).encode())
    return digest.hexdigest()[:16]


def _adjust(compiled: Any) -> None:
    """Two comforts for which Numba has no public means. If its names change, they just lapse."""
    resolve = compiled.get_call_template
    # It would compile a callee again for each constant that a caller passes.
    compiled.get_call_template = lambda types, *rest, **more: resolve(
        [numba.types.unliteral(own) for own in types], *rest, **more
    )
    # A full disk would end the fit.
    compiled._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)  # noqa: SLF001


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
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
def fetch_ahead(X: Floats, rows: Ints, i: int) -> None:
    """Start loading a row of X that comes soon after `rows[i]`.

    Rows in no order would each wait for memory, which makes a pass five times slower.
    """
    ahead = np.intp(X.ctypes.data) + rows[min(i + 8, len(rows) - 1)] * X.strides[0]
    for offset in range(0, min(X.shape[1] * X.itemsize + 63, 1024), 64):
        prefetch(ahead + offset)  # type: ignore[call-arg]
