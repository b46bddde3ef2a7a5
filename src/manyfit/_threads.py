"""Threads over blocks of tasks or over folds, with BLAS held to one thread meanwhile.

Work is cut up by the data's shape alone and results are combined in order, so no result depends on
the number of threads. Numba's own thread pool is not used: without OpenMP or TBB it aborts the
process when two Python threads enter it.
"""

import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # predicting opens no pool, and should not wait for what a pool needs
    from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Calls shorter than this spend more on handing over the GIL than a second thread gains. Timing one
# of them alone is cheap only if there are many.
LEAST_SECONDS, PROBED_FROM = 5e-4, 24

_local = threading.local()


@cache
def _blas() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> list[int]:
    """How many threads each BLAS that has any would use if this thread called it."""
    libraries = _blas().lib_controllers
    return [
        lib.num_threads for lib in libraries if getattr(lib, "threading_layer", "") != "disabled"
    ]


def _blas_is_threaded() -> bool:
    return max(_blas_threads(), default=1) > 1


def _one_blas_thread() -> AbstractContextManager[Any]:
    return _blas().limit(limits=1) if _blas_is_threaded() else nullcontext()


class _BlasLimit:
    """Most BLAS have one setting a process: the first fit in lowers it, the last out restores it.

    threadpoolctl lets only the thread that lowered the setting restore it, so a thread is kept for
    just that.
    """

    def __init__(self) -> None:
        self.lock, self.stack = threading.Lock(), ExitStack()
        self.users = 0
        self.allowed = 1

    def __enter__(self) -> int:
        from joblib import cpu_count

        with self.lock:
            if self.users == 0:
                self.allowed = min(_blas_threads() or [cpu_count()])
                if _blas_is_threaded():
                    keeper, limit = self.stack.enter_context(ThreadPoolExecutor(1)), ExitStack()
                    self.stack.callback(lambda: keeper.submit(limit.close).result())
                    keeper.submit(lambda: limit.enter_context(_one_blas_thread())).result()
            self.users += 1
            return self.allowed

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.stack.close()


_limit = _BlasLimit()


class _Pool(ThreadPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count, "manyfit", _one_blas_thread)  # some BLAS have a setting a thread
        self.count, self._lock, self._busy = count, threading.Lock(), set[int]()

    def start(self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        """Run in the caller's context, where solvers note their status."""
        return self.submit(copy_context().run, self._run, function, item)

    def _run(self, function: Callable[[Item], Result], item: Item) -> Result:
        with self._lock:
            if self.count == 0:
                raise _Stop
            self._busy.add(threading.get_ident())
        try:
            return function(item)
        finally:
            with self._lock:
                self._busy.discard(threading.get_ident())

    def close(self) -> None:
        """Calls that still run, as after Ctrl-C, get an exception at their next line of Python."""
        with self._lock:
            self.count = 0
            for thread in self._busy:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(_Stop)
                )
        self.shutdown(cancel_futures=True)


class _Stop(BaseException):
    """Like KeyboardInterrupt, it passes every handler of errors."""


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads; None means as many as BLAS was allowed."""
    from joblib import cpu_count

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not valid; give a number of threads, -1 or None.")
    # The second limit acts if the setting is this thread's own, or is in this thread's hands.
    with _limit as allowed, _one_blas_thread():
        if _blas_is_threaded():  # another thread of the user's holds it there
            allowed = 1
        count = allowed if n_jobs is None else n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs
        outer = getattr(_local, "pool", None)
        pool = _local.pool = _Pool(count) if count > 1 else None
        try:
            yield
        finally:
            _local.pool = outer
            if pool is not None:
                pool.close()


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map in order. Only the outermost call is threaded: workers have no pool of their own."""
    items = list(items)
    pool = getattr(_local, "pool", None)
    if pool is None or len(items) < 2:
        return [function(item) for item in items]
    return [future.result() for future in [pool.start(function, item) for item in items]]


def parallel_stream(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `parallel_map`, but only a few results exist at a time: for summing large ones."""
    items = list(items)
    pool = getattr(_local, "pool", None)
    if pool is not None and len(items) >= PROBED_FROM:
        start = time.perf_counter()
        first = function(items.pop(0))
        if time.perf_counter() - start < LEAST_SECONDS:
            pool = None
        yield first
        del first
    if pool is None or len(items) < 2:
        yield from map(function, items)
        return
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.start(function, item))
        if len(waiting) > 4 * pool.count:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
