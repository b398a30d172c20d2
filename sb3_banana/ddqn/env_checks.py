"""Whether a DQN can learn from an environment, and what a run needs to know about it."""

import warnings
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, is_vecenv_wrapped, unwrap_vec_normalize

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
    return env


@dataclass(frozen=True)
class EnvFacts:
    """What a run needs to know about its environment.

    :param reward_threshold: The mean score that solves the task, if it has one.
    :param backend: What runs one of our own environments, such as ``"simulator"``. None for any other.
    """

    reward_threshold: float | None
    backend: str | None


def check_for_learning(env: VecEnv | None, stop_when_solved: bool) -> EnvFacts:
    """Check the environment that ``learn`` is about to use."""
    if env is None:
        raise ValueError("This model has no environment to learn from: pass env to load(), or call set_env().")
    normalizer = unwrap_vec_normalize(env)
    if normalizer and is_vecenv_wrapped(env, VecFrameStack) and not is_vecenv_wrapped(normalizer, VecFrameStack):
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
    threshold = getattr(spec, "reward_threshold", None)
    if stop_when_solved and (
        threshold is None or not (is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0])
    ):
        raise ValueError("stop_when_solved needs an environment with a Monitor and a registered reward_threshold.")
    backend = env_attribute(env, "backend")
    return EnvFacts(threshold, backend if isinstance(backend, str) else None)


def adopt_env(model: Any) -> None:
    facts = check_for_learning(model.env, model.stop_when_solved)
    if unwrap_vec_normalize(model.env) is None and not model.env.env_is_wrapped(TransformObservation)[0]:
        model.normalization = None
    model._reward_threshold = facts.reward_threshold
    if facts.backend:
        model._log(f"Back end: {facts.backend}")
