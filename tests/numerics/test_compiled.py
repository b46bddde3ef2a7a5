import errno
import importlib
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

from manyfit._methods.numerics import compiled

HEAD = "from manyfit._methods.numerics.compiled import jit\n"
CALLER = """from callee import shift
from constants import FACTOR
@jit
def run(x):
    return FACTOR * (shift(x, 1) + shift(x, 2))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Write a version of three modules, and import them afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(sign="+", factor=1):
        callee = f"@jit\ndef shift(x, by):\n    return x {sign} by\n"
        sources = {"callee": callee, "constants": f"FACTOR = {factor}", "caller": CALLER}
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(HEAD + source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("caller")

    return install


def test_the_cache_lasts_until_something_that_is_called_or_read_changes(install):
    assert install().run(10) == 23
    again = install()
    assert again.run(10) == 23 and again.run.stats.cache_hits
    assert install("-").run(10) == 17
    assert install("-", factor=2).run(10) == 34


def test_constant_arguments_share_one_compilation(install):
    module = install()
    module.run(10)
    assert len(module.shift.signatures) == 1


@pytest.mark.parametrize("write", ["_save_index", "_save_data"])
def test_a_full_disk_only_costs_time(install, monkeypatch, write):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    install().run(10)
    monkeypatch.setattr(IndexDataCacheFile, write, fail)
    assert [install("-").run(10), install("-").run(10)] == [17, 17]


def test_a_numba_without_the_private_names_still_compiles_and_caches(install, monkeypatch):
    monkeypatch.setattr(compiled, "_adjust", lambda dispatcher: dispatcher._renamed)
    assert install().run(10) == 23
    again = install()
    assert again.run(10) == 23 and again.run.stats.cache_hits
