import sys
from pathlib import Path

import gymnasium as gym
import pytest

HEAD = "Banana-v0:\n  policy: MlpPolicy\n  n_timesteps: 100\n"


@pytest.fixture
def train(zoo, monkeypatch):
    """Run Zoo's ``train`` in this process, and return the zip. ``conf`` is the text of a YAML file."""
    monkeypatch.setattr("sb3_banana.zoo.summary.GREEDY_EPISODES", 2)

    def run(*arguments, algo="ddqn", env="Banana-v0", conf=None):
        if conf is not None:
            Path("mine.yml").write_bytes(conf.encode() if isinstance(conf, str) else conf)
            arguments = (*arguments, "-conf", "mine.yml")
        zoo("train", "--algo", algo, "--env", env, "--seed", 0, *arguments)
        return max(Path("logs", algo).glob(f"{env}_*/{env}.zip"), default=None)

    return run


@pytest.fixture
def scripted(monkeypatch):
    """Register an entry point as ``Scripted-v0``, which is solved at 13."""

    def register(entry_point):
        spec = gym.envs.registration.EnvSpec("Scripted-v0", entry_point, reward_threshold=13)
        monkeypatch.setitem(gym.registry, spec.id, spec)

    return register


@pytest.fixture
def user_module(zoo, monkeypatch):
    """Write ``mine.py`` into the current folder, which is not on ``sys.path``, as under a console script."""
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    return Path("mine.py").write_text
