"""Whether a DQN can learn from an environment, and what a run needs to know about it."""

from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecMonitor, is_vecenv_wrapped, unwrap_vec_normalize

from sb3_banana.ddqn.env_record import env_attribute


def usable_env(env: GymEnv | str | None, verbose: int) -> GymEnv | None:
    """``env``, made if it is an id. Refuses one that SB3 would fail on later, with an error that names no cause."""
    if env is None:
        return None
    env = maybe_make_env(env, verbose)
    if not isinstance(env.action_space, spaces.Discrete) or env.action_space.start != 0:
        raise ValueError(
            f"A DQN needs a Discrete action space that starts at 0, but this environment has {env.action_space}. "
            "For continuous actions use SAC or TD3, or wrap the environment so that its actions are 0 to n - 1."
        )
    return env


def adopt_env(model: Any) -> None:
    """Check the environment that ``learn`` is about to use, and note its solving mark in the model."""
    env = model.env
    if env is None:
        raise ValueError("This model has no environment to learn from: pass env to load(), or call set_env().")
    normalizer = unwrap_vec_normalize(env)
    # make_env's stand-in for a VecNormalize is a TransformObservation.
    if normalizer is None and not env.env_is_wrapped(TransformObservation)[0]:
        model.normalization = None  # saved statistics no longer describe what the model sees
    model._reward_threshold = getattr(env_attribute(env, "spec"), "reward_threshold", None)
    has_scores = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
    if model.stop_when_solved and (model._reward_threshold is None or not has_scores):
        raise ValueError("stop_when_solved needs an environment with a Monitor and a registered reward_threshold.")
    if isinstance(backend := env_attribute(env, "backend"), str):
        model._log(f"Back end: {backend}")
