import logging

import pytest
from distributed import LocalCluster


@pytest.fixture(scope="session")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, **options) as cluster:
        yield cluster
