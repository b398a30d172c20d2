"""Run folders and a sweep, as each release wrote them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from sb3_banana import evaluate
from sb3_banana.agents.models import load_model
from sb3_banana.analysis.runs import read_run
from sb3_banana.cli import main
from sb3_banana.storage.saving import read_settings
from tests.formats.make import FOLDERS, HERE, RUNS, SMALL, first_q_values

each_folder = pytest.mark.parametrize("folder", FOLDERS)
each_run = pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder in FOLDERS for name in RUNS if (folder, name) != ("1", "ddqn/FrozenLake-v1_1")],
)


@pytest.fixture
def stored(folder, tmp_path):
    return shutil.copytree(HERE / folder, tmp_path / "stored")


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@each_run
def test_a_run_folder_opens_and_is_evaluated(stored, name):
    run = stored / "zoo" / name
    assert first_q_values(run) == pytest.approx(json.loads((stored / "zoo.json").read_text())[name], abs=1e-5)
    result = evaluate(run, episodes=2)
    assert (result.env_id, len(result.scores)) == (run.name.removesuffix("_1"), 2)
    assert 800 < read_run(run).lengths.sum() < 932  # the last rollout is finished


@each_folder
def test_the_runs_and_the_sweep_are_plotted(stored):
    output = command("plot", stored / "zoo", f"Swept={stored / 'sweep'}", "-o", stored / "all.png")
    assert (stored / "all.png").read_bytes().startswith(b"\x89PNG")
    assert "rainbow" in output
    assert "-0.83" in next(line for line in output.splitlines() if "Swept" in line)


@each_run
def test_a_run_is_continued_with_its_own_settings(stored, name, zoo):
    algo, env_id = name.removesuffix("_1").split("/")
    start = stored / "zoo" / name / f"{env_id}.zip"
    zoo("train", "--algo", algo, "--env", env_id, "-n", 200, "-i", start, "-params", "learning_starts:100")
    before, after = read_settings(start), read_settings(Path("logs", name, start.name))
    assert 200 <= after["num_timesteps"] - before["num_timesteps"] < 232  # the last rollout is finished
    assert after["_n_updates"] > before["_n_updates"]
    for setting in ("tau", "buffer_size", "frame_stack", "n_envs"):
        assert after.get(setting) == before.get(setting)
    assert load_model(Path("logs", name)).env_kwargs == load_model(start).env_kwargs
    assert (after.get("normalization") is None) == (before.get("normalization") is None)


@each_folder
def test_a_sweep_keeps_its_finished_seeds_and_takes_more(stored):
    output = command("sweep", "--seeds", "1-3", "-f", stored / "sweep", *shlex.split(SMALL))
    assert "Skipping finished seeds: 1, 2" in output
    assert "Seed 3 done" in output
