"""The command reads a folder on a cluster as it does on one machine."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
from click.testing import CliRunner

import manyfit
from manyfit._app.cli import main


def test_decimals_dates_answers_and_a_stored_index(cluster, tmp_path):
    rng = np.random.default_rng(0)
    cents, days = rng.integers(100, 900, (2, 90))
    rows = pd.DataFrame(
        {
            "shop": np.resize(["a", "b", "c"], 90),
            "price": [Decimal(int(c)) / 100 for c in cents],
            "day": [date(2020, 1, 1) + timedelta(int(d)) for d in days],
            "open": np.resize([True, False, None, True], 90),
            "y": np.where(np.arange(90) < 30, np.nan, cents / 100 + days / 300),
        }
    ).set_index("shop")
    (tmp_path / "rows").mkdir()
    for start in (0, 30, 60):
        rows[start : start + 30].to_parquet(tmp_path / f"rows/{start}.parquet")
    line = f"fit {tmp_path}/rows --task shop --target y --sharing mean --alpha 0.1 -q --set "
    line += "shared_alpha=1e-6 --set intercept_alpha=1 -o"
    for name, flags in [("local", []), ("remote", ["--scheduler", cluster.scheduler_address])]:
        result = CliRunner().invoke(main, [*line.split(), str(tmp_path / name), *flags])
        assert result.exit_code == 0, result.output
    local, remote = (manyfit.load(tmp_path / name) for name in ("local", "remote"))
    assert remote.tasks_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-4)
    np.testing.assert_allclose(remote.coef_[:, 0], 1, atol=0.01)
