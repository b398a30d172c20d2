"""Whether a DQN can learn from an environment, and what a run needs to know about it."""

import warnings
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, is_vecenv_wrapped, unwrap_vec_normalize

from sb3_banana.ddqn.env_record import env_attribute


def usable_env(env: GymEnv | str | None, verbose: int) -> GymEnv | None:
    """``env``, made if it is an id. Refuses one that SB3 would fail on later, with an error that names no cause."""
    if env is None:
        return None
    if isinstance(env, gym.vector.VectorEnv):
        raise ValueError(
            "SB3 cannot use Gymnasium's vector environments, such as those of gym.make_vec. Make several environments "
            "with make_vec_env(ID, n_envs), from stable_baselines3.common.env_util."
        )
    env = maybe_make_env(env, verbose)
    if not isinstance(env.action_space, spaces.Discrete) or env.action_space.start != 0:
        raise ValueError(
            f"A DQN needs a Discrete action space that starts at 0, but this environment has {env.action_space}. "
            "For continuous actions use SAC or TD3, or wrap the environment so that its actions are 0 to n - 1."
        )
    whole = env.observation_space
    for space in whole.values() if isinstance(whole, spaces.Dict) else [whole]:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and space.start.any():
            raise ValueError(
                f"SB3 encodes discrete observations as one-hot vectors that count from 0, but this environment has "
                f"{space}. Wrap it in gymnasium.wrappers.FlattenObservation, which encodes them from their start."
            )
    return env


def adopt_env(model: Any) -> None:
    """Check the environment that ``learn`` is about to use, and note its solving mark in the model."""
    env = model.env
    if env is None:
        raise ValueError("This model has no environment to learn from: pass env to load(), or call set_env().")
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        if not env.env_is_wrapped(TransformObservation)[0]:  # which is make_env's stand-in for a VecNormalize
            model.normalization = None  # saved statistics no longer describe what the model sees
    elif is_vecenv_wrapped(env, VecFrameStack) and not is_vecenv_wrapped(normalizer, VecFrameStack):
        raise ValueError(
            "SB3's replay cannot store frames that are normalized and then stacked. Drop one of the two, or stack "
            "first: VecNormalize(VecFrameStack(env, n))."
        )
    spec, own_limit = env_attribute(env, "spec"), env_attribute(env, "episode_limit")
    if isinstance(own_limit, int) and (getattr(spec, "max_episode_steps", None) or 0) > own_limit:
        warnings.warn(
            f"max_episode_steps={spec.max_episode_steps} has no effect: {spec.id} itself ends every episode after "
            f"{own_limit} steps, and this argument can only shorten them.",
            stacklevel=1,
        )
    model._reward_threshold = getattr(spec, "reward_threshold", None)
    has_scores = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
    if model.stop_when_solved and (model._reward_threshold is None or not has_scores):
        raise ValueError("stop_when_solved needs an environment with a Monitor and a registered reward_threshold.")
    if isinstance(backend := env_attribute(env, "backend"), str):
        model._log(f"Back end: {backend}")
