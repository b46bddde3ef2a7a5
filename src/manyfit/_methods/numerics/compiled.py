"""The one way in which functions are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from manyfit._typing import Floats, Ints

Function = TypeVar("Function", bound=Callable[..., object])

OPTIONS = {
    "nopython": True,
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
    is_off = numba.config.DISABLE_JIT  # type: ignore[attr-defined]
    return function if is_off else cast(Function, _Compiled(function))


class _Compiled(CPUDispatcher):
    def __init__(self, function: Any, *unpickled_options: object) -> None:
        super().__init__(function, targetoptions=dict(OPTIONS))
        self.stamp = ""
        with suppress(OSError, RuntimeError):  # no source file, or no writable folder
            self.stamp = _stamp(function)
            self._cache = _Cache(function, self.stamp)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile a callee again for each constant that a caller passes."""
        return super().get_call_template([numba.types.unliteral(arg) for arg in args], kws)


def _stamp(function: Any) -> str:
    """A digest of this file, the function's file, and the code and numbers that it imports."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    digest.update(Path(function.__code__.co_filename).read_bytes())
    for value in function.__globals__.values():
        if isinstance(value, _Compiled | int | float):
            digest.update(repr(getattr(value, "stamp", value)).encode())
    return digest.hexdigest()[:16]


class _Cache(FunctionCache):
    """Numba's own looks at one file, though compiled code holds a copy of all that it calls."""

    def __init__(self, function: Any, stamp: str) -> None:
        super().__init__(function)
        # In the files' name, or an index whose data could not be written would point at old data.
        name = f"{self._impl.filename_base}.{stamp}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def _guard_against_spurious_io_errors(self) -> suppress:  # type: ignore[override]
        return suppress(OSError)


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
def fetch_ahead(X: Floats, rows: Ints, i: int) -> None:
    """Start loading a row of X that comes soon after `rows[i]`.

    Rows in no order would each wait for memory, which makes a pass five times slower.
    """
    ahead = np.intp(X.ctypes.data) + rows[min(i + 8, len(rows) - 1)] * X.strides[0]
    for offset in range(0, min(X.shape[1] * X.itemsize + 63, 1024), 64):
        _prefetch(ahead + offset)  # type: ignore[call-arg]
