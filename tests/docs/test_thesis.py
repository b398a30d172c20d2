"""Runs the manual's three commands from an idea to a figure and a table, with fewer seeds and steps."""

import shlex
from pathlib import Path

from tests.analysis.samples import cli
from tests.docs.manual import ROOT, blocks

# Untrained agents may all score alike, which would give no scale.
SCALES = shlex.split("--scale CartPole-v1 22 500 --scale Acrobot-v1 -500 -70 --scale FrozenLake-v1 0 0.7")


def test_three_commands_give_the_figure_and_the_table(zoo, monkeypatch):
    def train_here(sweep, seeds, jobs):  # a process for each run would spend most of its time on imports
        for seed in seeds:
            flags = ("--algo", sweep.algo, "--env", sweep.env_id, "--seed", seed, "-f", sweep.folder.logs(seed))
            short = ("learning_starts:490", "n_envs:1", "--eval-freq", 250, "--eval-episodes", 1)
            zoo("train", *flags, *sweep.zoo_arguments, *short)
            sweep.conclude(seed, 0)

    monkeypatch.setattr("sb3_banana.zoo.sweep.train_seeds", train_here)
    monkeypatch.setattr("sb3_banana.zoo.summary.GREEDY_EPISODES", 1)
    (block,) = (code for code in blocks(ROOT / "docs/evaluating.md", "bash") if "returns.tex" in code)
    commands = block.replace("--seeds 1-3 -n 20000", "--seeds 1 -n 500").splitlines()
    results = [
        cli(*shlex.split(command)[1:], *scales) for command, scales in zip(commands, ([], [], SCALES), strict=True)
    ]
    assert [result.exit_code for result in results] == [0, 0, 0]
    table = Path("returns.tex").read_text(encoding="utf-8")
    assert "Saved agent, IQM" in table and "All tasks & Three steps & 3 &" in table and "differ" not in table
    assert Path("returns.pdf").read_bytes().startswith(b"%PDF")
