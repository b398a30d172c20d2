import gymnasium as gym
import pytest

import sb3_banana  # noqa: F401


@pytest.fixture(params=["api4", "mlagents"])
def kind(request):
    return request.param


@pytest.fixture
def make_env():
    """``gym.make`` for a player, closed at the end of the test."""
    envs = []

    def make(executable, env_id="Banana-v0", **options):
        envs.append(gym.make(env_id, executable=executable, **options))
        return envs[-1]

    yield make
    for env in envs:
        env.close()


@pytest.fixture
def display(monkeypatch):
    """The stand-ins draw nothing, so only the check for a display reads this."""
    monkeypatch.setenv("DISPLAY", "stand-in")
