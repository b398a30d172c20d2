"""Finding the environments of other packages, and naming the package to install where one is missing."""

import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module, util

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from sb3_banana.checks import import_by_name, searching

# A pattern for an environment's id or entry point, with the modules that it needs and the packages that hold them.
NEEDS = {
    r"gymnasium\.envs\.box2d": {"Box2D": "box2d"},
    r"ale_py|ALE/|\w+(NoFrameskip|Deterministic)-v": {"ale_py": "ale-py", "cv2": "opencv-python-headless"},
    r"minatar\.": {"minatar": "minatar"},
    r"MiniGrid-|BabyAI-": {"minigrid": "minigrid"},
}
# The packages of environments that Zoo looks for. Zoo itself is slow to import, and patches Gymnasium.
SUITES = (
    *("ale_py", "minigrid", "highway_env", "pybullet_envs_gymnasium", "panda_gym", "gym_donkeycar"),
    *("rocket_lander_gym", "custom_envs"),
)
MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
MINATAR_STEPS = 10_000  # in most of the games, a good agent would otherwise play on and on


def find_spec(env_id: str, gym_packages: Iterable[str] = (), trust: bool = True) -> EnvSpec:
    """The registration of any environment that Zoo knows.

    :param gym_packages: Modules that register environments, as for Zoo's ``--gym-packages``.
    :param trust: False if ``env_id`` comes from someone else's file, so that only installed modules are imported.
    :raises ModuleNotFoundError: If the environment needs a package that is not installed.
    """
    module, _, env_id = env_id.rpartition(":")  # Gymnasium's way of naming such a module
    for name in filter(None, [*gym_packages, module]):
        import_by_name("package of environments", f"{name}:", trust)
    if env_id.startswith("MinAtar/"):
        register_minatar()
    for name in ["rl_zoo3.import_envs"] if "NoVel-v" in env_id else SUITES:  # Zoo registers those ids itself
        if env_id not in gym.registry:
            with suppress(ImportError), searching(own_folders=trust and name == "custom_envs"):
                import_module(name)
    source = str(gym.registry[env_id].entry_point) if env_id in gym.registry else env_id
    for pattern, needs in NEEDS.items():
        if re.match(pattern, source) and (missing := [needs[name] for name in needs if not util.find_spec(name)]):
            packages = " ".join(missing)
            raise ModuleNotFoundError(f"{env_id} needs packages that are not installed. Run: pip install {packages}")
    return gym.spec(env_id)


def register_minatar() -> None:
    """Register the ids that MinAtar's own ``register_envs`` would, without the seconds that importing it takes."""
    for game in MINATAR_GAMES:
        for version in (0, 1):
            if (env_id := f"MinAtar/{game.title().replace('_', '')}-v{version}") not in gym.registry:
                options = {"game": game, "use_minimal_action_set": version == 1}
                gym.register(env_id, "minatar.gym:BaseEnv", max_episode_steps=MINATAR_STEPS, kwargs=options)
