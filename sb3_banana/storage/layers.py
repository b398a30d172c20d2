"""Reading from a live environment how it was made: its id, its options, and its wrappers in their order."""

import inspect
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_banana.checks import import_by_name
from sb3_banana.storage.plain_data import MAX_BYTES, Missing, decode_all, encode, encode_all, is_same, usable
from sb3_banana.storage.vector import VectorWrapped, ask, wrappers_of

OWN_ENV_ADVICE = "In Python, you can also pass an environment of your own: evaluate(model, env=...)."
_CHECKERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing)  # gym.make puts these around what it has made
# Importing Zoo puts a subclass in the place of Gymnasium's class.
TIME_LIMIT = next(cls for cls in wrappers.TimeLimit.__mro__ if cls.__module__.startswith("gymnasium."))
Numbers = dict[tuple[str, ...], Any]  # by the names that lead to each, such as ("obs_rms", "mean")


class TaskScore(gym.Wrapper):
    """Adds up the task's own rewards, below the wrappers that may change them. Whoever plays sets it back."""

    score, has_ended = 0.0, False

    def task_score(self) -> "TaskScore":
        """For ``get_wrapper_attr``, which finds this wrapper from outside."""
        return self

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self.score, self.has_ended = self.score + float(reward), self.has_ended or terminated or truncated
        return result


# These watch an environment and change nothing. They are never rebuilt, since some of them write files.
OBSERVERS = (
    *(*_CHECKERS, wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.HumanRendering, TaskScore),
    *(wrappers.RenderCollection, Monitor, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder),
)


@dataclass(eq=False)
class Layer:
    """One wrapper.

    :param name: ``"module.Class"``. The first releases saved only the class's own name, and no ``arguments``.
    :param kind: ``"task"`` is a part of what ``gym.make`` returns, ``"reward"`` changes only rewards or ends episodes,
        and ``"vector"`` wraps a ``VecEnv``.
    :param arguments: Those of its constructor, where any may be ``Missing``.
    :param wrapper: The wrapper itself, for as long as it lives in this process. Likewise ``maker`` is its class.
    """

    name: str
    kind: Literal["task", "reward", "other", "vector"] = "other"
    arguments: dict[str, Any] | None = None
    saved_numbers: Numbers = field(default_factory=dict, repr=False)
    wrapper: Any = field(default=None, repr=False)
    maker: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, wrapper: Any, is_task: bool = False) -> "Layer":
        wrapper = wrapper.vector if isinstance(wrapper, VectorWrapped) else wrapper
        kind: Any = "task" if is_task else "vector" if isinstance(wrapper, vec_env.VecEnvWrapper) else "other"
        if kind == "other" and isinstance(wrapper, gym.RewardWrapper | wrappers.NormalizeReward | TIME_LIMIT):
            kind = "reward"
        module = type(wrapper).__module__.replace("__mp_main__", "__main__")  # which is its name in a worker
        return cls(f"{module}.{type(wrapper).__qualname__}", kind, _arguments(wrapper), {}, wrapper, type(wrapper))

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def numbers(self) -> Numbers:
        """The wrapper's attributes that are numbers or small arrays or lists of them, and its running statistics."""
        if self.wrapper is None:
            return self.saved_numbers
        return {path: deepcopy(holder[path[-1]]) for path, holder in _find_numbers(vars(self.wrapper))}

    def restore(self, wrapper: Any, only_statistics: bool = False) -> None:
        """Give ``wrapper`` these numbers. Those of another shape belong to another number of environments."""
        numbers = self.numbers
        for path, holder in _find_numbers(vars(wrapper)):
            is_wanted = path in numbers and (len(path) > 1 or not only_statistics)
            if is_wanted and _is_numeric(numbers[path]) and np.shape(numbers[path]) == np.shape(holder[path[-1]]):
                holder[path[-1]] = deepcopy(numbers[path])


def layers_in(notation: Any, kind: Any, trust: bool) -> list[Layer]:
    """The wrappers that an ``env_wrapper`` or a ``vec_env_wrapper`` names, in the notation of Zoo's YAML."""
    notation, layers = usable(notation, "The model's env_wrapper", OWN_ENV_ADVICE, trust) or [], []
    for entry in notation if isinstance(notation, list) else [notation]:
        for name, arguments in (entry if isinstance(entry, dict) else {entry: {}}).items():
            text = name if isinstance(name, str) else f"{name.__module__}.{name.__qualname__}"
            layers.append(Layer(text, kind, arguments, maker=None if isinstance(name, str) else name))
    return layers


def wrap_as_declared(env: Any, notation: Any) -> Any:
    """Put the wrappers of an entry's ``env_wrapper`` around an env, or its ``vec_env_wrapper`` around a ``VecEnv``."""
    for layer in layers_in(notation, "other", trust=True):
        env = (layer.maker or import_by_name("wrapper", layer.name))(env, **(layer.arguments or {}))
    return env


class Description(NamedTuple):
    """An environment. It has an id and a module only if ``gym.make`` made it. ``layers`` go from the inside out."""

    env_id: str | None
    module: str | None
    options: dict[str, Any]
    layers: list[Layer]


def describe(env: gym.Env) -> Description:
    # A wrapper's own spec is a deep copy, which may be slow or fail.
    chain, spec = list(wrappers_of(env)), env.unwrapped.spec
    if not isinstance(spec, EnvSpec) or spec.entry_point is None:
        return Description(None, None, {}, [Layer.of(x) for x in reversed(chain) if _is_layer(x)])
    registered = gym.registry.get(spec.id, spec)
    added = next((index for index, wrapper in enumerate(chain) if type(wrapper) in _CHECKERS), len(chain))
    limit = chain.pop(added := added - 1) if added and isinstance(chain[added - 1], TIME_LIMIT) else None
    added -= len(registered.additional_wrappers)
    layers = [Layer.of(x, is_task=index >= added) for index, x in reversed(list(enumerate(chain))) if _is_layer(x)]

    machine_options = getattr(env.unwrapped, "machine_options", ())
    left_out = {name for name, value in spec.kwargs.items() if _is_registered_object(name, value, registered)}
    left_out.update(machine_options)
    if machine_options or env.render_mode != "rgb_array" or all(layer.kind != "other" for layer in layers):
        left_out.add("render_mode")  # or else a wrapper may make its observations from the pictures
    options = {name: value for name, value in spec.kwargs.items() if name not in left_out}
    if (steps := limit and limit._max_episode_steps) != registered.max_episode_steps:
        options["max_episode_steps"] = steps or -1
    return Description(spec.id, type(env.unwrapped).__module__, _snapshot(options), layers)


def describe_vector(env: vec_env.VecEnv) -> Description:
    """What all the environments inside ``env`` have in common, with its own wrappers."""
    in_workers = isinstance(getattr(env, "unwrapped", None), vec_env.SubprocVecEnv)
    unknown = Description(None, None, {}, [])
    first, *others = ask(env, _describe_in_worker if in_workers else describe) or [unknown]
    if any((x.env_id, _names(x)) != (first.env_id, _names(first)) for x in others):
        first, others = unknown, []
    for other in others:
        _keep_common(first.options, other.options)
        for mine, theirs in zip(first.layers, other.layers, strict=True):
            _keep_common(mine.arguments or {}, theirs.arguments or {})
    around = list(filter(_is_layer, wrappers_of(env)))
    if around and type(around[0]) is vec_env.VecTransposeImage:  # SB3 adds it, and predict takes either layout
        del around[0]
    return first._replace(layers=first.layers + [Layer.of(wrapper) for wrapper in reversed(around)])


def _describe_in_worker(env: gym.Env) -> Description:
    """Statistics are left out. They go on changing, and ``save`` cannot ask a worker that may be closed."""
    found = describe(env)
    for layer in found.layers:
        layer.arguments = decode_all(encode_all(layer.arguments))
        layer.saved_numbers, layer.wrapper = {path: x for path, x in layer.numbers.items() if len(path) == 1}, None
    return found._replace(options=decode_all(encode_all(found.options)))


def _is_layer(wrapper: Any) -> bool:
    # AtariWrapper does nothing but put other wrappers beneath itself. Importing it would load OpenCV.
    is_shell = type(wrapper).__name__ == "AtariWrapper" and type(wrapper).__module__.startswith("stable_baselines3.")
    return type(wrapper) not in OBSERVERS and not is_shell


def _names(description: Description) -> list[str]:
    return [layer.name for layer in description.layers]


def _keep_common(mine: dict[str, Any], theirs: dict[str, Any]) -> None:
    for name in mine.keys() | theirs.keys():
        if not is_same(mine.get(name, ...), theirs.get(name, ...)):
            mine[name] = Missing("it differed between the environments of the run")


def _is_registered_object(name: str, value: Any, registered: EnvSpec) -> bool:
    """Whether JSON cannot hold an option, and the registration will supply it again."""
    is_registered = name in registered.kwargs and is_same(value, registered.kwargs[name])
    return is_registered and repr(encode(name, value)) != repr(value)


def _snapshot(options: dict[str, Any]) -> dict[str, Any]:
    """Copies, since an environment may change its own. What no file can hold still serves while the model lives."""
    copies = decode_all(encode_all(options))
    return {name: copies[name] if type(copies[name]) is type(value) else value for name, value in options.items()}


def _arguments(wrapper: Any) -> dict[str, Any]:
    """Gymnasium's wrappers record their arguments. Most others keep each in an attribute of its name."""
    if type(wrapper).__init__ is vec_env.VecEnvWrapper.__init__:  # whose arguments only repeat the spaces
        return {}
    attributes = {name.lstrip("_"): value for name, value in sorted(vars(wrapper).items())}
    known = attributes | attributes.get("saved_kwargs", {})
    if isinstance(wrapper, vec_env.VecFrameStack):
        known |= {"n_stack": wrapper.stacked_obs.n_stack, "channels_order": _channels_order(wrapper.stacked_obs)}
    unknown = Missing("the wrapper neither keeps it in an attribute of that name nor uses RecordConstructorArgs")
    arguments: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(type(wrapper).__init__).parameters.items())[2:]:  # after self and env
        if parameter.kind == parameter.VAR_KEYWORD and "saved_kwargs" in attributes:
            arguments |= attributes["saved_kwargs"]
        else:
            is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            arguments[name] = known.get(name, unknown) if is_named else unknown
    return _snapshot({name: value for name, value in arguments.items() if name != "env"})


def _channels_order(stack: Any) -> Any:
    if isinstance(stack.observation_space, gym.spaces.Dict):
        return {key: _channels_order(part) for key, part in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"


def _find_numbers(holder: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path of each number, with the dict that holds it. Running statistics count whatever their size."""
    for name, value in holder.items():
        if _is_numeric(value) and name != "num_envs" and (path or np.asarray(value).nbytes <= MAX_BYTES):
            yield (*path, name), holder
        elif _is_statistics(value):
            yield from _find_numbers(vars(value), (*path, name))
        elif isinstance(value, dict) and all(map(_is_statistics, value.values())):
            yield from _find_numbers(value, (*path, name))


def _is_statistics(value: Any) -> bool:
    return _is_numeric(getattr(value, "__dict__", {}).get("mean"))


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    items = value if type(value) in (list, tuple) and value else [value]
    return is_array or all(type(item) in (bool, int, float) for item in items)
