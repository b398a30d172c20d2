"""What a live environment declares about how it was made: its id, its options, and its wrappers in their order."""

import inspect
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_banana.checks import import_by_name
from sb3_banana.storage.plain_data import TRUST_ADVICE, Missing, decode_all, encode, encode_all, is_same, usable
from sb3_banana.storage.vector import VectorWrapped, ask, wrappers_of

OWN_ENV_ADVICE = "In Python, you can also play in an environment of your own: evaluate(model, env=...)."
NOTATION_ADVICE = "To declare it, set model.env_wrapper in Zoo's notation, and save the model again."
READABLE = "sb3_banana.spaces.observations.ReadableObservation"  # the model adds it, and its predict does the same job
# Importing Zoo puts a subclass in the place of Gymnasium's TimeLimit.
TIME_LIMIT = next(cls for cls in wrappers.TimeLimit.__mro__ if cls.__module__.startswith("gymnasium."))
_RENAMED = {
    "rl_zoo3.gym_patches.PatchedTimeLimit": "gymnasium.wrappers.TimeLimit",
    "sb3_banana.ddqn.observations.ReadableObservation": READABLE,
}
_DECLARED = "_sb3_banana_declared"  # on a wrapper that `Layer.wrap` made: its name and arguments, or None if inner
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


_CHECKERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing)  # gym.make puts these around what it has made
# These watch an environment and change nothing. They are never rebuilt, since some of them write files.
OBSERVERS = (
    *(*_CHECKERS, wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.HumanRendering, TaskScore),
    *(wrappers.RenderCollection, Monitor, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder),
)
NORMALIZERS = (vec_env.VecNormalize, wrappers.NormalizeObservation, wrappers.NormalizeReward)


@dataclass(eq=False)
class Layer:
    """One wrapper.

    :param name: ``"module.Class"``. The first releases saved only the class's own name, and no ``arguments``.
    :param kind: ``"task"`` is a part of what ``gym.make`` returns, and ``"inner"`` a part of the next wrapper.
        ``"reward"`` changes only rewards or ends episodes, and ``"vector"`` wraps a ``VecEnv``.
    :param arguments: Those of its constructor, where any may be ``Missing``.
    :param is_named: Whether an entry of settings named it, so that the user's own environment does not have it.
    :param wrapper: The wrapper itself, for as long as it lives in this process. Likewise ``maker`` made it.
    """

    name: str
    kind: Literal["task", "inner", "reward", "other", "vector"] = "other"
    arguments: dict[str, Any] | None = None
    saved_numbers: Numbers = field(default_factory=dict, repr=False)
    is_named: bool = False
    wrapper: Any = field(default=None, repr=False)
    maker: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.name = _RENAMED.get(self.name, self.name).replace("__mp_main__", "__main__")  # its name in a worker

    @classmethod
    def of(cls, wrapper: Any, is_task: bool = False) -> "Layer":
        kind: Any = "vector" if isinstance(wrapper, vec_env.VecEnvWrapper) else "other"
        kind = "reward" if isinstance(wrapper, gym.RewardWrapper | wrappers.NormalizeReward | TIME_LIMIT) else kind
        kind = "task" if is_task else kind if vars(wrapper).get(_DECLARED, True) else "inner"
        declared = vars(wrapper).get(_DECLARED)
        maker, arguments = declared or (type(wrapper), _arguments(wrapper))
        return cls(_name_of(maker), kind, _snapshot(arguments), {}, bool(declared), wrapper, maker)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def numbers(self) -> Numbers:
        """A normalizer's statistics and settings. Earlier releases saved the numbers of any wrapper."""
        if not isinstance(self.wrapper, NORMALIZERS):
            return self.saved_numbers
        own = vars(self.wrapper)
        found: Numbers = {(x,): own[x] for x in own.keys() & ("norm_obs", "norm_reward", "clip_obs", "epsilon")}
        for name in own.keys() & ("obs_rms", "ret_rms", "return_rms"):
            for key, moments in own[name].items() if isinstance(own[name], dict) else [("", own[name])]:
                found |= {(name, *[key] * bool(key), x): deepcopy(value) for x, value in vars(moments).items()}
        return found

    def restore(self, wrapper: Any, only_statistics: bool = False) -> None:
        """Give ``wrapper`` these numbers. Those of another shape belong to another number of environments."""
        for (*steps, name), value in self.numbers.items():
            holder = vars(wrapper)
            for step in steps:
                part = holder.get(step)
                is_statistics = "mean" in getattr(part, "__dict__", ())  # a file's path must lead nowhere else
                holder = vars(part) if is_statistics else part if isinstance(part, dict) else {}
            is_wanted = name in holder and np.asarray(value).dtype.kind in "biuf" and (steps or not only_statistics)
            if is_wanted and (holder[name] is None or np.shape(holder[name]) == np.shape(value)):
                holder[name] = deepcopy(value)

    def wrap(self, env: Any, trust: bool, may_observe: bool = False) -> Any:
        """Put this wrapper around ``env``. A file may name anything, so without ``trust`` only wrappers are called."""
        maker = self.maker or import_by_name("wrapper", self.name, trust)
        if not (trust or (isinstance(maker, type) and issubclass(maker, gym.Wrapper | vec_env.VecEnvWrapper))):
            raise ValueError(f"It is not a wrapper class, and could do anything. {TRUST_ADVICE}")
        given = {x: usable(y, f"Its argument {x}", "", trust) for x, y in (self.arguments or {}).items()}
        if maker in OBSERVERS:
            return maker(env, **given) if may_observe else env
        is_single, copies = self.kind == "vector" and isinstance(env, gym.Env), _snapshot(given)
        outer = VectorWrapped(env, partial(maker, **copies)) if is_single else maker(env, **copies)
        added = list(wrappers_of(outer))[: -len(list(wrappers_of(env))) or None]
        for wrapper in added:
            vars(wrapper)[_DECLARED] = (maker, given) if wrapper is added[0] else None
        return outer


def layers_in(notation: Any, kind: Any, trust: bool) -> list[Layer]:
    """The wrappers that an ``env_wrapper`` or a ``vec_env_wrapper`` names, in the notation of Zoo's YAML."""
    notation = usable(notation, "The model's env_wrapper", OWN_ENV_ADVICE, trust) or []
    return [
        Layer(_name_of(maker), kind, arguments or {}, is_named=True, maker=None if isinstance(maker, str) else maker)
        for entry in (notation if isinstance(notation, list) else [notation])
        for maker, arguments in (entry if isinstance(entry, dict) else {entry: {}}).items()
    ]


def wrap_as_declared(env: Any, notation: Any) -> Any:
    """Put the wrappers of an entry's ``env_wrapper`` around an env, or its ``vec_env_wrapper`` around a ``VecEnv``."""
    for layer in layers_in(notation, "other", trust=True):
        env = layer.wrap(env, trust=True, may_observe=True)
    return env


class Description(NamedTuple):
    """An environment. It has an id and a module only if ``gym.make`` made it. ``layers`` go from the inside out."""

    env_id: str | None
    module: str | None
    options: dict[str, Any]
    layers: list[Layer]


def describe(env: gym.Env) -> Description:
    # A wrapper's own spec is a deep copy, which may be slow or fail, and forgets where a TimeLimit was.
    chain, spec = list(wrappers_of(env))[::-1], env.unwrapped.spec
    if not isinstance(spec, EnvSpec) or spec.entry_point is None:
        return Description(None, None, {}, [Layer.of(x) for x in chain if _is_layer(x)])
    registered, types = gym.registry.get(spec.id, spec), list(map(type, chain))
    made = max((index for index, cls in enumerate(types) if cls is wrappers.PassiveEnvChecker), default=0)
    made += types[made : made + 1] == [wrappers.PassiveEnvChecker]
    made += types[made : made + 1] == [wrappers.OrderEnforcing]
    is_limit = made < len(chain) and isinstance(chain[made], TIME_LIMIT) and _DECLARED not in vars(chain[made])
    steps = chain.pop(made)._max_episode_steps if is_limit else None
    made += len(registered.additional_wrappers)
    layers = [Layer.of(x, is_task=index < made) for index, x in enumerate(chain) if _is_layer(x)]

    machine_options = getattr(env.unwrapped, "machine_options", ())
    left_out = {name for name, value in spec.kwargs.items() if _is_registered_object(name, value, registered)}
    left_out.update(machine_options)
    if machine_options or env.render_mode != "rgb_array" or all(layer.kind != "other" for layer in layers):
        left_out.add("render_mode")  # or else a wrapper may make its observations from the pictures
    options = {name: value for name, value in spec.kwargs.items() if name not in left_out}
    if steps != registered.max_episode_steps:
        options["max_episode_steps"] = steps or -1
    return Description(spec.id, type(env.unwrapped).__module__, _snapshot(options), layers)


def describe_vector(env: vec_env.VecEnv) -> Description:
    """What all the environments inside ``env`` have in common, with its own wrappers."""
    in_workers = isinstance(getattr(env, "unwrapped", None), vec_env.SubprocVecEnv)
    unknown = Description(None, None, {}, [])
    first, *others = ask(env, _describe_in_worker if in_workers else describe) or [unknown]
    if len({(found.env_id, *(layer.name for layer in found.layers)) for found in (first, *others)}) > 1:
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
        layer.arguments, layer.wrapper = decode_all(encode_all(layer.arguments)), None
    return found._replace(options=decode_all(encode_all(found.options)))


def _is_layer(wrapper: Any) -> bool:
    return type(wrapper) not in OBSERVERS or bool(vars(wrapper).get(_DECLARED))


def _name_of(maker: Any) -> str:
    return maker if isinstance(maker, str) else f"{maker.__module__}.{maker.__qualname__}"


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
    """Those that the wrapper has recorded for Gymnasium's spec. SB3's own keep theirs in attributes."""
    known = vars(wrapper).get("_saved_kwargs", {})
    if type(wrapper).__init__ is vec_env.VecEnvWrapper.__init__:  # whose arguments only repeat the spaces
        return {}
    if type(wrapper) in (vec_env.VecNormalize, vec_env.VecTransposeImage):
        known = vars(wrapper)
    elif type(wrapper) is vec_env.VecFrameStack:
        known = {"n_stack": wrapper.stacked_obs.n_stack, "channels_order": _channels_order(wrapper.stacked_obs)}
    unknown = Missing("the wrapper does not record it with Gymnasium's RecordConstructorArgs")
    arguments: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(type(wrapper).__init__).parameters.items())[2:]:  # after self and env
        arguments |= known if known and parameter.kind == parameter.VAR_KEYWORD else {name: known.get(name, unknown)}
    return {name: value for name, value in arguments.items() if name != "env"}


def _channels_order(stack: Any) -> Any:
    if isinstance(stack.observation_space, gym.spaces.Dict):
        return {key: _channels_order(part) for key, part in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"
