"""Whether a DQN can learn from an environment, and what a run needs to know about it."""

import warnings
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, is_vecenv_wrapped, unwrap_vec_normalize

from sb3_banana.spaces.actions import branch_sizes
from sb3_banana.spaces.vec_env import keep_last_observations
from sb3_banana.storage.vector import ask, env_attribute, is_wrapped, wrappers_of


def usable_env(env: GymEnv | str | None, verbose: int) -> GymEnv | None:
    """``env``, made if it is an id. Refuses one that SB3 would fail on later, with an error that names no cause."""
    if env is None:
        return None
    if isinstance(env, gym.vector.VectorEnv):
        raise ValueError(
            "SB3 cannot use Gymnasium's vector environments, such as those of gym.make_vec. Make several environments "
            "with make_vec_env(ID, n_envs), from stable_baselines3.common.env_util."
        )
    if hasattr(env, "possible_agents") and not isinstance(env, gym.Env | VecEnv):
        raise ValueError(
            "This is a PettingZoo environment, which has several agents, and a DQN trains one. Let a fixed "
            "opponent play the others, as examples/fixed_opponent.py does. See docs/memory-and-actions.md."
        )
    env = maybe_make_env(env, verbose)
    if not isinstance(env, gym.Env | VecEnv):  # SB3 converts an environment of the old gym, and refuses other things
        env = BaseAlgorithm._wrap_env(env, verbose)
    branch_sizes(env.action_space)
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
    """Check and prepare the environment that ``learn`` is about to use."""
    if env is None:
        raise ValueError("This model has no environment to learn from: pass env to load(), or call set_env().")
    stacks = (x for x in wrappers_of(env) if isinstance(x, VecFrameStack) and x.stacked_obs.n_stack > 1)
    if any(unwrap_vec_normalize(stack) is unwrap_vec_normalize(env) is not None for stack in stacks):
        raise ValueError(
            "SB3's replay cannot store frames that are normalized and then stacked. Drop one of the two, or stack "
            "first: VecNormalize(VecFrameStack(env, n))."
        )
    keep_last_observations(env)
    threshold, backend, warning = (ask(env, _read_facts) or [(None, None, None)])[0]
    if warning:
        warnings.warn(warning, stacklevel=1)
    if stop_when_solved and threshold is None:
        threshold = getattr(env_attribute(env, "spec", is_needed=True), "reward_threshold", None)
    if stop_when_solved and (threshold is None or not (is_vecenv_wrapped(env, VecMonitor) or is_wrapped(env, Monitor))):
        raise ValueError("stop_when_solved needs an environment with a Monitor and a registered reward_threshold.")
    return EnvFacts(threshold, backend)


def _read_facts(env: gym.Env) -> tuple[float | None, str | None, str | None]:
    """The threshold, the back end, and a warning if the time limit is longer than our own environment's episodes."""
    base: Any = env.unwrapped
    threshold = getattr(base.spec, "reward_threshold", None)
    if not hasattr(base, "machine_options"):  # another environment's backend is its own affair
        return threshold, None, None
    limit, own_limit, warning = getattr(env.spec, "max_episode_steps", None), base.episode_limit, None
    if limit and own_limit and limit > own_limit:
        warning = (
            f"max_episode_steps={limit} has no effect: the task itself ends every episode after {own_limit} steps, "
            "and this argument can only shorten them."
        )
    return threshold, base.backend, warning
