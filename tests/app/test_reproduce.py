"""The experiments and their command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from manyfit._app import reproduce as _reproduce
from manyfit._app.cli.reproduce import reproduce
from manyfit._app.reproduce.excess_risk import NOISE, exact_excess
from manyfit._app.reproduce.half_spaces import measure
from manyfit.datasets import make_half_space_tasks


def numbers_of(name, folder):
    result = CliRunner().invoke(
        reproduce, [name, "--quick", "-o", str(folder)], catch_exceptions=False
    )
    assert result.exit_code == 0
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return json.loads((folder / f"{name}.json").read_text(), parse_constant=pytest.fail)


def test_half_spaces_reach_a_tenth_where_one_task_cannot(tmp_path):
    together, apart = measure(1000, 20, 100, least_tasks=1)
    assert together <= 0.1 < 0.285 < apart
    numbers = numbers_of("half-spaces", tmp_path / "new" / "folder")
    assert numbers["multitask_error"] < numbers["lower_bound"] < numbers["separate_error"]


def test_phase_diagram_has_a_proved_and_a_measured_win(tmp_path):
    numbers = numbers_of("phase-diagram", tmp_path)
    assert numbers["proved"]["least_tasks"][0] is None
    assert any(numbers["proved"]["least_tasks"])
    measured = numbers["measured"]
    assert measured["multitask_error"][-1][-1] < measured["separate_error"][-1][-1]


def test_excess_risk_lies_under_theorem_one_and_falls_with_rows(tmp_path):
    sweep = numbers_of("excess-risk", tmp_path)["by_rows"]
    assert np.less(sweep["excess_risk"], sweep["theorem_1"]).all()
    assert 0 < sweep["excess_risk"][-1] < sweep["excess_risk"][0]


def test_exact_excess_agrees_with_simulation():
    X, _, error = make_half_space_tasks(1, 200_000, 6)
    noise = np.random.default_rng(1).uniform(-NOISE, NOISE, len(X))
    simulated = np.mean(np.abs(X[:, 1:] @ error[0] / 3 + noise) - np.abs(noise))
    assert exact_excess(error / 3) == pytest.approx(simulated, rel=0.01)


def test_random_matrices_obey_their_bounds(tmp_path):
    numbers = numbers_of("random-matrices", tmp_path)
    for pair in [*numbers["expected_norms"].values(), *numbers["tails"].values()]:
        assert np.less_equal(pair["simulated"], pair["bound"]).all()


@pytest.mark.parametrize("arguments", [[], ["--list"]])
def test_listing(arguments):
    lines = CliRunner().invoke(reproduce, arguments).output.splitlines()
    assert [line.split()[0] for line in lines] == list(_reproduce.EXPERIMENTS)


def test_listing_imports_nothing_heavy():
    code = (
        "import sys; from manyfit._app.cli.reproduce import reproduce;"
        "reproduce([], standalone_mode=False); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_bad_name_and_bad_folder(tmp_path):
    unknown = CliRunner().invoke(reproduce, ["halves"])
    assert unknown.exit_code == 2
    assert "half-spaces" in unknown.output
    (tmp_path / "file").touch()
    blocked = CliRunner().invoke(reproduce, ["half-spaces", "-o", str(tmp_path / "file" / "x")])
    assert blocked.exit_code == 1
    assert "Cannot write" in blocked.output


def test_an_interrupted_run_keeps_the_old_files(tmp_path, monkeypatch):
    def interrupt(name, quick):
        raise KeyboardInterrupt

    monkeypatch.setattr(_reproduce, "run", interrupt)
    (tmp_path / "zero-shot.png").write_text("old")
    assert CliRunner().invoke(reproduce, ["zero-shot", "-o", str(tmp_path)]).exit_code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
