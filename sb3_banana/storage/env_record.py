"""What a model records about its environment, so that ``make_env`` can rebuild exactly that one, or refuse."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_banana.storage.layers import OBSERVERS, Layer, Numbers, describe_vector
from sb3_banana.storage.plain_data import decode, decode_all, encode, encode_all
from sb3_banana.storage.trace import Recorder, Trace, is_real_player
from sb3_banana.storage.vector import ask, wrappers_of

# The keys in a zip. The first releases had the last three in place of env_details.
RECORDED_ATTRIBUTES = (
    *("env_id", "env_kwargs", "env_wrapper", "env_details"),
    *("wrapper_names", "frame_stack", "normalization"),
)
STACK, NORMALIZER = (f"{cls.__module__}.{cls.__name__}" for cls in (VecFrameStack, VecNormalize))


@dataclass
class EnvRecord:
    """The task that a model was trained on.

    :param env_kwargs: The options for ``gym.make``. One that a file does not hold is a ``Missing``.
    :param env_wrapper: Wrappers in the notation of Zoo's YAML. It says how to make those that ``layers`` cannot.
    :param layers: The wrappers that were found around the environment, from the inside out.
    :param gym_packages: Modules that may register the environment.
    :param traces: Steps from the start of training, and from its latest reset, to check the rebuilt task by.
    :param is_exact: False for the first releases' files, in which JSON has altered the options.
    :param eval_env_kwargs: The options that the run changed for its evaluations. Only its folder says this.
    :param is_trusted: False for a record from someone else's file, which must not get any code to run.
    """

    env_id: str | None = None
    env_kwargs: dict[str, Any] | None = None
    env_wrapper: Any = None
    layers: list[Layer] = field(default_factory=list)
    gym_packages: list[str] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list, repr=False)
    is_exact: bool = True
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    is_trusted: bool = True
    checked: set[str] = field(default_factory=set, repr=False)  # the ways to rebuild it that have passed the check
    _adopted: VecEnv | None = field(default=None, repr=False)

    def adopt(self, env: VecEnv) -> VecEnv:
        """Record ``env``, and return the environment to train on. That has the statistics that the model learned with.

        :raises ValueError: If those were kept by a Gymnasium wrapper that ``env`` lacks.
        """
        if env is self._adopted:
            return env
        env, (task, wrappers) = self._with_statistics(env), self._summary()
        self.env_id, module, self.env_kwargs, self.layers = describe_vector(env)
        if self._summary() != (task, wrappers):  # these describe the earlier environment
            self.traces, self.env_wrapper = [], self.env_wrapper if self._summary()[1] == wrappers else None
        self.gym_packages = [] if module in (None, "__main__", "__mp_main__") else [str(module)]
        self.is_exact, self._adopted = True, env
        return env

    def watch_next_reset(self, env: VecEnv) -> None:
        """Keep a trace of the steps that follow, which changes nothing about them."""
        states = ask(env, lambda one: None if is_real_player(one) else one.np_random.bit_generator.state)
        if not (states and states[0]) or (inner := env.unwrapped)._options[0]:
            return
        statistics = [(layer.name, layer.numbers) for layer in self.layers if layer.kind != "vector"]
        first = [trace for trace in self.traces[:1] if len(trace.rows)]
        self.traces, self.checked = [*first, Trace(inner._seeds[0], states[0], statistics)], set()
        Recorder(inner, self.traces[-1])

    def _summary(self) -> tuple[str, str]:
        singles = [(x.name, encode_all(x.arguments)) for x in self.layers if x.kind != "vector"]
        return repr((self.env_id, encode_all(self.env_kwargs))), repr(singles)

    def _with_statistics(self, env: VecEnv) -> VecEnv:
        learned = [replace(x, saved_numbers=x.numbers, wrapper=None) for x in self.layers if _counts(x.numbers)]
        found = describe_vector(env).layers if learned else []
        for layer in learned:
            if any(x.short_name == layer.short_name or (_normalizes(x) and _normalizes(layer)) for x in found):
                continue
            if layer.short_name == "VecNormalize":
                env = VecNormalize(env, **(layer.arguments or {}))
            elif _normalizes(layer) and any(count >= 1 for count in _counts(layer.numbers)):
                raise ValueError(
                    f"The model learned from observations that {layer.short_name} had normalized, and this environment "
                    "lacks that wrapper. Add it, and it gets the saved statistics. Or use sb3_banana.make_env(model)."
                )
        if learned:
            fill_statistics(learned, env)
            ask(env, partial(fill_statistics, learned))
        return env

    @property
    def frame_stack(self) -> int | None:
        """The depth of the ``VecFrameStack``."""
        stacks = (x.arguments for x in reversed(self.layers) if x.kind == "vector" and x.arguments)
        return next((arguments["n_stack"] for arguments in stacks if "n_stack" in arguments), None)

    @property
    def normalizer(self) -> Layer | None:
        """The outermost wrapper that normalizes observations by their running mean and variance."""
        return next(filter(_normalizes, reversed(self.layers)), None)

    @property
    def normalization(self) -> dict[str, Any] | None:
        """What the ``normalizer`` does. Statistics are listed by a Dict space's keys, or under ``""``."""
        if self.normalizer is None:
            return None
        numbers, statistics = self.normalizer.numbers, {}  # type: ignore[var-annotated]
        for (name, *key, moment), value in ((path, x) for path, x in numbers.items() if len(path) > 1):
            if name == "obs_rms" and moment in ("mean", "var"):
                statistics.setdefault("".join(key), {})[moment] = value.tolist()
        clip, epsilon = numbers.get(("clip_obs",), np.inf), numbers.get(("epsilon",), 0)
        return {"clip_obs": float(clip), "epsilon": float(epsilon), "statistics": statistics}

    @property
    def reward_scale(self) -> float | None:
        """What ``VecNormalize`` divided the rewards by, which is 1 without one. The first releases did not save it."""
        numbers = next((layer.numbers for layer in self.layers if ("norm_reward",) in layer.numbers), {})
        if not numbers.get(("norm_reward",)):
            return 1.0
        variance = numbers.get(("ret_rms", "var"))
        return None if variance is None else float(np.sqrt(variance + numbers["epsilon",]))

    def to_saved(self) -> dict[str, Any]:
        """The record's keys for a zip, as JSON data. The statistics are those of this moment."""
        layers = [
            [x.name, x.kind, encode_all(x.arguments), encode("", x.numbers, False), x.is_named] for x in self.layers
        ]
        details = {"layers": layers, "gym_packages": self.gym_packages, "is_exact": self.is_exact}
        return {
            "env_id": self.env_id,
            "env_kwargs": encode_all(self.env_kwargs),
            "env_wrapper": encode("env_wrapper", self.env_wrapper),
            "env_details": details | {"traces": encode("", list(map(vars, self.traces)), False)},
            "frame_stack": self.frame_stack,  # these two repeat a part of the details, for whoever reads the zip
            "normalization": self.normalization,
        }

    def restore(self, attributes: dict[str, Any]) -> None:
        """Take the record's own keys out of ``attributes``, which a zip of any release has filled."""
        if not (saved := {name: attributes.pop(name) for name in RECORDED_ATTRIBUTES if name in attributes}):
            return
        self.env_id, self.env_kwargs = saved.get("env_id"), decode_all(saved.get("env_kwargs"))
        self.env_wrapper = decode("env_wrapper", saved.get("env_wrapper"))
        if details := saved.get("env_details"):
            self.layers = [Layer(x[0], x[1], decode_all(x[2]), decode("", x[3]), *x[4:5]) for x in details["layers"]]
            self.traces = [Trace(**fields) for fields in decode("", details.get("traces", []))]
            self.gym_packages, self.is_exact = details["gym_packages"], details["is_exact"]
            return
        self.layers, self.is_exact = _earlier_layers(saved, attributes.get("num_timesteps") or 1), False
        if self.env_kwargs and "TimeLimit" in str(self.env_wrapper):  # its limit was recorded as that of gym.make
            self.env_kwargs.pop("max_episode_steps", None)


def _earlier_layers(saved: dict[str, Any], count: int) -> list[Layer]:
    """The wrappers in a zip of the first releases, whose statistics come without their ``count``."""
    unseen = {observer.__name__ for observer in OBSERVERS} | {"AtariWrapper"}
    names = [name for name in saved.get("wrapper_names") or () if name not in unseen]
    layers = [Layer(name, "task" if name == "BananaMemory" else "other") for name in names]
    if saved.get("frame_stack"):
        layers.append(Layer(STACK, "vector", {"n_stack": saved["frame_stack"]}))
    if normalization := saved.get("normalization"):
        settings, statistics = {x: normalization[x] for x in ("clip_obs", "epsilon")}, normalization["statistics"]
        numbers: Numbers = {(name,): value for name, value in (settings | {"norm_reward": True}).items()}
        for key, moments in statistics.items():
            path = ("obs_rms", key) if key else ("obs_rms",)
            numbers |= {(*path, name): np.array(value) for name, value in (moments | {"count": count}).items()}
        keys = None if "" in statistics else list(statistics)
        layers.append(Layer(NORMALIZER, "vector", settings | {"norm_obs_keys": keys}, numbers))
    return layers


def _normalizes(layer: Layer) -> bool:
    numbers = layer.numbers
    return any(path[0] == "obs_rms" for path in numbers) and numbers.get(("norm_obs",), True)


def _counts(numbers: Numbers) -> list[float]:
    """How many values each of a wrapper's running statistics has seen."""
    return [value for path, value in numbers.items() if len(path) > 1 and path[-1] == "count"]


def paired(layers: list[Layer], env: gym.Env | VecEnv) -> Iterator[tuple[Layer, Any]]:
    """Each of the ``layers`` that ``env`` has, with its wrapper there."""
    left = list(wrappers_of(env))[::-1]
    for layer in layers:
        if wrapper := next((x for x in left if type(x).__name__ == layer.short_name), None):
            left.remove(wrapper)
            yield layer, wrapper


def fill_statistics(learned: list[Layer], env: gym.Env | VecEnv) -> None:
    """Statistics that have seen values are the user's own choice, and stay."""
    for layer, wrapper in paired(learned, env):
        if all(count < 1 for count in _counts(Layer("", wrapper=wrapper).numbers)):
            layer.restore(wrapper, only_statistics=True)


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
