"""Telling a user which package to install for a Box2D task or an Atari game."""

import re
import sys
from collections.abc import Collection
from importlib.util import find_spec

import gymnasium as gym

# The start of an environment's entry point, with the modules that it needs and the packages that hold them.
NEEDS = {
    "gymnasium.envs.box2d": {"Box2D": "box2d"},
    "ale_py": {"ale_py": "ale-py", "cv2": "opencv-python-headless"},
}
ATARI_ID = re.compile(r"ALE/\w+-v\d+|\w+(NoFrameskip|Deterministic)-v\d+")


def check_installed(env_id: str) -> None:
    entry_point = str(gym.spec(env_id).entry_point)
    for start, needs in NEEDS.items():
        if entry_point.startswith(start) and (missing := [needs[name] for name in needs if find_spec(name) is None]):
            packages = " ".join(missing)
            raise ModuleNotFoundError(f"{env_id} needs packages that are not installed. Run: pip install {packages}")


def register_missing_game(algos: Collection[str]) -> None:
    """Let an Atari game on the command line of one of ``algos`` get as far as ``check_installed``.

    Without ale-py no game is registered, and Zoo would first stop with "you maybe meant" and some other task.
    """
    words = {argument.rpartition("=")[2] for argument in sys.argv}
    if words & set(algos) and find_spec("ale_py") is None:
        for env_id in filter(ATARI_ID.fullmatch, words - gym.registry.keys()):
            gym.register(env_id, "ale_py.env:AtariEnv")
