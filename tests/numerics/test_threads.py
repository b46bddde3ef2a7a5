import multiprocessing
import threading
import time
import warnings

import pytest

from manyfit._threads import parallel_map, threads


def test_a_daemon_process_gets_its_threads_without_a_warning(monkeypatch):
    # A worker of multiprocessing.Pool is a daemon, which may start threads but no processes.
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    both = threading.Barrier(2, timeout=30)
    with warnings.catch_warnings(action="error"), threads(2):
        assert sorted(parallel_map(lambda _: both.wait(), range(2))) == [0, 1]


def test_an_interruption_stops_the_calls_that_are_running():
    started, finished = threading.Event(), []

    def work(item):
        if item == 0:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        for _ in range(3000):
            time.sleep(0.01)
        finished.append(item)

    with pytest.raises(KeyboardInterrupt), threads(2):
        parallel_map(work, range(4))
    assert not finished
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("manyfit")]
