"""While a long command runs: its progress in a log, and stopping it at once."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import click

from manyfit._app.cli.console import status
from manyfit._app.files import WRITING
from manyfit._progress import reported_to

INTERRUPTED = 130
_STOPS = signal.SIGINT, signal.SIGTERM
GRACE_SECONDS = 0.3  # for the command to stop by itself after a signal
LOG_SECONDS = 10.0  # between lines of progress


@contextmanager
def progress_in_logs(ctx: click.Context) -> Iterator[None]:
    """A terminal gets the library's bar. Anything else gets a line now and then."""
    last = time.monotonic()

    def log(description: str, done: float) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_SECONDS:
            last = time.monotonic()
            with ctx.scope(cleanup=False):  # other threads report too
                status(f"{done:4.0%} {description}")

    with nullcontext() if sys.stderr.isatty() else reported_to(log):
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C and `kill` raise KeyboardInterrupt, which removes a half-written file.

    Python raises it only between compiled calls, and a fit then waits for its threads. So another
    thread hears of the signal, and ends the process if it has not stopped in time.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (heard, told), stopped = socket.socketpair(), threading.Event()
    told.setblocking(False)
    watcher = threading.Thread(target=_end_if_late, args=(heard, stopped), daemon=True)
    signals, hook = [], sys.unraisablehook

    def interrupt(number: int, frame: object) -> None:
        signals.append(number)
        sys.unraisablehook = lambda lost: None  # a callback of Numba's compiler may lose it
        raise KeyboardInterrupt

    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, interrupt) for number in heeded}
    listener = signal.set_wakeup_fd(told.fileno())
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        signal.set_wakeup_fd(listener)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        sys.unraisablehook = hook
        told.close()
        if signals:  # whatever else has come of it
            raise KeyboardInterrupt


def _end_if_late(heard: socket.socket, stopped: threading.Event) -> None:
    with heard:
        while not stopped.is_set() and (number := heard.recv(1)):
            if number[0] in _STOPS and not stopped.wait(GRACE_SECONDS):
                with WRITING:
                    cursor = b"\x1b[?25h\n" if os.isatty(2) else b""  # the bar has hidden it
                    os.write(2, cursor + b"Interrupted.\n")
                    os._exit(INTERRUPTED)
