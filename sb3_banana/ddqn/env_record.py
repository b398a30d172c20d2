"""What a model records about its environment, so that ``make_env`` can rebuild it from the saved file alone."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

RECORDED_ATTRIBUTES = ("env_id", "env_kwargs", "env_wrapper", "wrapper_names", "frame_stack", "normalization")
# These say how and where an environment runs, which belongs to the machine rather than to the model.
UNRECORDED_OPTIONS = ("render_mode", "executable", "backend", "timeout", "relaunch_every")


@dataclass
class EnvRecord:
    """The task that a model was trained on."""

    env_id: str | None = None
    env_kwargs: dict[str, Any] | None = None
    env_wrapper: Any = None
    wrapper_names: list[str] | None = None
    frame_stack: int | None = None
    normalization: dict[str, Any] | None = None

    def restore(self, attributes: dict[str, Any]) -> None:
        """Take the record's own keys out of ``attributes``, which a zip of any release has filled."""
        vars(self).update({name: attributes.pop(name) for name in RECORDED_ATTRIBUTES if name in attributes})

    def to_saved(self, env: VecEnv | None) -> dict[str, Any]:
        """The record's keys for a zip, with the statistics that ``env`` has at this moment."""
        if env is not None and (normalizer := unwrap_vec_normalize(env)) is not None:
            self.normalization = describe_normalization(normalizer)
        return dict(vars(self))

    def adopt(self, env: VecEnv) -> VecEnv:
        """Record ``env``, and return the environment to train on."""
        vars(self).update(describe_env(env))
        return env


def env_attribute(env: VecEnv, name: str) -> Any:
    return env.get_attr(name, [0])[0] if env.has_attr(name) else None


def describe_env(env: VecEnv) -> dict[str, Any]:
    """As many of ``RECORDED_ATTRIBUTES`` as can be read from ``env``."""
    record: dict[str, Any] = {}
    if (spec := env_attribute(env, "spec")) is not None:
        options, registered = recorded_options(spec.kwargs), gym.registry.get(spec.id, spec)
        if spec.max_episode_steps != registered.max_episode_steps:
            options["max_episode_steps"] = spec.max_episode_steps or -1
        wrappers = [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name != "Monitor"]
        record |= {"env_id": spec.id, "env_kwargs": options, "wrapper_names": wrappers + _own_vec_wrappers(env)}
    if isinstance(stack := unwrap_vec_wrapper(env, VecFrameStack), VecFrameStack):
        record["frame_stack"] = stack.stacked_obs.n_stack
    return record


def _own_vec_wrappers(env: VecEnv) -> list[str]:
    """The names of those that are not SB3's. They cannot be rebuilt, so ``make_env`` warns of them."""
    if not isinstance(env, VecEnvWrapper):
        return []
    own = [] if type(env).__module__.startswith("stable_baselines3.") else [type(env).__name__]
    return _own_vec_wrappers(env.venv) + own


def recorded_options(env_kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in env_kwargs.items() if name not in UNRECORDED_OPTIONS}


def describe_normalization(env: VecNormalize) -> dict[str, Any] | None:
    """What ``env`` does to observations, as JSON. Statistics are listed by a Dict space's keys, or under ``""``."""
    if not env.norm_obs:
        return None
    by_key = env.obs_rms if isinstance(env.obs_rms, dict) else {"": env.obs_rms}
    statistics = {key: {"mean": rms.mean.tolist(), "var": rms.var.tolist()} for key, rms in by_key.items()}
    return {"clip_obs": env.clip_obs, "epsilon": env.epsilon, "statistics": statistics}


def describe_space(space: gym.Space) -> str:
    """Like ``repr``, which prints a Box's every bound, but on one line."""
    if isinstance(space, gym.spaces.Box):
        return f"Box({space.low.min():g}, {space.high.max():g}, {space.shape}, {space.dtype})"
    return repr(space)


def check_spaces(saved: tuple[gym.Space, gym.Space], given: tuple[gym.Space, gym.Space], mismatch: str) -> None:
    """Refuse ``given`` observation and action spaces that are not the ``saved`` ones.

    :param mismatch: Starts the message, as in "agent.zip does not fit CartPole-v1".
    """
    for name, needed, found in zip(("observation", "action"), saved, given, strict=True):
        if needed != found:
            raise ValueError(
                f"{mismatch}: its {name} space is {describe_space(needed)}, not {describe_space(found)}. "
                "Use the environment, options and preprocessing that it was trained with."
            )
