"""Rebuilding the environment that a model was trained on, as a plain Gymnasium environment."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize, VecTransposeImage

from sb3_banana.agents.adapters import FunctionAgent, NetworkAgent
from sb3_banana.agents.models import Agent, ModelSource, load_model
from sb3_banana.checks import import_by_name
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.envs.banana import SIMULATOR_OPTIONS, BananaEnv, SimulatorOnlyError
from sb3_banana.spaces.observations import readable
from sb3_banana.storage.env_record import EnvRecord, describe_space
from sb3_banana.storage.layers import (
    OBSERVERS,
    OWN_ENV_ADVICE,
    Layer,
    TaskScore,
    describe,
    describe_vector,
    layers_in,
)
from sb3_banana.storage.plain_data import TRUST_ADVICE, is_same, is_same_as_json, usable
from sb3_banana.storage.secrets import masked
from sb3_banana.storage.vector import VectorWrapped
from sb3_banana.suites import find_spec

_NOTATION_ADVICE = "For a Gymnasium wrapper, set model.env_wrapper in Zoo's notation, and save the model again."


def make_env(model: ModelSource, env_id: str | None = None, *, trust: bool = False, **kwargs: Any) -> gym.Env:
    """Make the environment, with its wrappers, whose observations ``model.predict`` takes. Statistics are frozen.

    :param model: A model, a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent.
    :param env_id: The environment, for a model that does not name it.
    :param trust: Whether a file may run code that is stored in it.
    :param kwargs: Options for ``gym.make``, such as ``render_mode`` or ``executable``. They override recorded ones.
    :raises ValueError: If the result would not be what the model was trained on. The message says what is needed.
    """
    return rebuild_env(load_model(model, trust=trust), env_id, kwargs)


def open_env(
    agent: Agent, own: gym.Env | None, env_id: str | None, given: dict[str, Any], to_evaluate: bool = False
) -> AbstractContextManager[gym.Env]:
    """The user's ``own`` environment, which stays open, or else a rebuilt one."""
    if own is None:
        return rebuild_env(agent, env_id, given, to_evaluate)
    if not isinstance(own, gym.Env) or env_id or given:
        raise ValueError("env must be one Gymnasium environment. It is used as it is, so leave out env_id and options.")
    own = readable(own, agent.mask_source if agent.uses_masks else None) if isinstance(agent, DoubleDQN) else own
    return nullcontext(_check_fit(own, "this environment", agent))


def rebuild_env(agent: Agent, env_id: str | None, given: dict[str, Any], to_evaluate: bool = False) -> gym.Env:
    """``make_env``. With ``to_evaluate``, the run's ``--eval-env-kwargs`` apply too."""
    record = record_of(agent)
    if (env_id := env_id or record.env_id) is None:
        raise ValueError(
            f"The model does not name its environment. Give it with --env, or env_id= in Python. {OWN_ENV_ADVICE}"
        )
    recorded = (record.env_kwargs or {}) | (record.eval_env_kwargs if to_evaluate else {})
    try:
        spec = _find_spec(env_id, record.gym_packages)
        env = _make(spec.id, _options(record, recorded, spec, given), given)
    except (gym.error.Error, ModuleNotFoundError, TypeError) as error:
        advice = " If a module of yours registers it, name that with --gym-packages, or import it in Python."
        is_unknown = isinstance(error, gym.error.UnregisteredEnv)
        raise ValueError(f"Cannot make {env_id}: {masked(str(error))}{advice * is_unknown}") from error
    try:
        return _check_fit(_add_layers(env, record), env_id, agent)
    except BaseException:
        env.close()
        raise


def record_of(agent: Agent) -> EnvRecord:
    """What an agent says of its environment. A stock model in memory still has that environment to ask."""
    if not isinstance(agent, BaseAlgorithm):
        return EnvRecord("Banana-v0")  # a function or a module records nothing
    if hasattr(agent, "env_record") or agent.env is None:
        return getattr(agent, "env_record", EnvRecord())
    env_id, _, options, layers = describe_vector(agent.env)
    return EnvRecord(env_id, options, layers=layers)


def _find_spec(env_id: str, gym_packages: Iterable[str]) -> EnvSpec:
    for module in gym_packages:
        with suppress(ValueError):  # they are hints, and the error below says what is lacking
            if env_id not in gym.registry:
                import_by_name("module", f"{module}:")
    return find_spec(env_id)


def _options(record: EnvRecord, recorded: dict[str, Any], spec: EnvSpec, given: dict[str, Any]) -> dict[str, Any]:
    """The recorded options that are to be used. A file never gets to say which player to launch."""
    maker = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    is_ours = any(str(x.__module__).startswith("sb3_banana.") for x in getattr(maker, "__mro__", [maker]))
    options = {}
    for name in recorded.keys() - {*given, *(BananaEnv.machine_options if is_ours else ())}:
        advice = f"Give it again with --env-kwargs {name}:VALUE, or as {name}=VALUE in Python."
        options[name] = usable(recorded[name], f"The option {name} of {spec.id}", advice, record.is_trusted)
        if not record.is_exact and is_same_as_json(options[name], spec.kwargs.get(name, ...)):
            del options[name]
    if options.get("render_mode") != "rgb_array":  # only pictures can be a part of the task
        options.pop("render_mode", None)
    return options


def _make(env_id: str, recorded: dict[str, Any], given: dict[str, Any]) -> gym.Env:
    """Recorded options for the simulator's physics are dropped if the environment turns out to run a real player."""
    try:
        return gym.make(env_id, **(recorded | given))
    except SimulatorOnlyError:
        kept = {name: value for name, value in recorded.items() if name not in SIMULATOR_OPTIONS}
    return gym.make(env_id, **(kept | given))


def _add_layers(env: gym.Env, record: EnvRecord) -> gym.Env:
    """First those of ``env_wrapper``, whose arguments are known for sure, and then the other recorded ones."""
    named = layers_in(record.env_wrapper, "other", record.is_trusted)
    if not (named or record.layers):
        return env
    env = TaskScore(env)
    for layer in named:
        env = _wrap(env, layer, record.is_trusted, is_named=True)
    present, recorded = describe(env).layers, list(record.layers)
    for own in present:
        layer = next((x for x in recorded if x.short_name == own.short_name), Layer(own.name))
        before = recorded[: recorded.index(layer)] if layer in recorded else []
        if any(x.kind != "task" for x in before):
            raise _cannot_rebuild(before[-1], "env_wrapper names a wrapper that belongs around it, but not this one")
        recorded = [x for x in recorded if x is not layer]
        _restore(own, layer)
    for layer in (x for x in recorded if x.kind != "task"):
        env = _wrap(env, layer, record.is_trusted, is_named=False)
        _restore(Layer.of(env), layer)
    return env


def _restore(own: Layer, saved: Layer) -> None:
    """Give a new wrapper the saved numbers. Playing must not change its statistics."""
    numbers = saved.numbers
    if own.kind != "reward" and any(len(x) > 1 and x[0] != "ret_rms" and x not in numbers for x in own.numbers):
        raise ValueError(
            f"The model was trained behind {own.short_name}, whose statistics were not saved. Only our algorithms save "
            f"them, and not from a SubprocVecEnv. VecNormalize has no such limits. {OWN_ENV_ADVICE}"
        )
    saved.restore(own.wrapper, only_statistics=own.kind == "task")  # the options decide about the task itself
    if isinstance(own.wrapper, VecNormalize):
        own.wrapper.training = own.wrapper.norm_reward = False  # raw rewards keep their meaning
    elif isinstance(own.wrapper, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
        own.wrapper.update_running_mean = False


def _wrap(env: gym.Env, layer: Layer, trust: bool, is_named: bool) -> gym.Env:
    """A file may name anything, so without ``trust`` only a wrapper class is called."""
    if layer.arguments is None:
        raise _cannot_rebuild(layer, "the file holds only its name")
    try:
        maker = layer.maker or import_by_name("wrapper", layer.name)
    except ValueError as error:
        is_local = layer.name.startswith("__main__.") or "<locals>" in layer.name
        raise _cannot_rebuild(layer, "it is not in a module" if is_local else str(error).rstrip(".")) from error
    if maker in OBSERVERS:
        return env
    if not (trust or (isinstance(maker, type) and issubclass(maker, gym.Wrapper | VecEnvWrapper))):
        raise ValueError(
            f"The model's wrapper {layer.name} is not a wrapper class, and could do anything. {TRUST_ADVICE}"
        )
    what, advice = "The argument {} of the wrapper " + layer.short_name, f"{_NOTATION_ADVICE} {OWN_ENV_ADVICE}"
    arguments = {name: usable(value, what.format(name), advice, trust) for name, value in layer.arguments.items()}
    try:
        outer = VectorWrapped(env, partial(maker, **arguments)) if layer.kind == "vector" else maker(env, **arguments)
    except Exception as error:  # the wrapper's own code may raise anything
        raise _cannot_rebuild(layer, repr(error)) from error
    if is_named:
        return outer
    # The arguments were read from the wrapper's attributes. That was right only if they arrive there unchanged.
    kept = Layer.of(outer).arguments or {}
    if changed := [name for name in arguments.keys() & kept.keys() if not is_same(arguments[name], kept[name])]:
        raise _cannot_rebuild(layer, f"it changes its argument {changed[0]} before it keeps it")
    if outer.env is not env:
        raise _cannot_rebuild(layer, "it adds other wrappers beneath itself")
    return outer


def _cannot_rebuild(layer: Layer, reason: str) -> ValueError:
    problem = f"The model was trained behind {layer.name}, which cannot be rebuilt: {reason}."
    return ValueError(f"{problem} {_NOTATION_ADVICE} {OWN_ENV_ADVICE}")


def _check_fit(env: gym.Env, name: str, agent: Agent) -> gym.Env:
    """``env``, if the agent can play in it."""
    if isinstance(agent, NetworkAgent):
        agent.check_fit(env)
    if isinstance(agent, FunctionAgent | NetworkAgent):
        return env  # these have no spaces to compare
    if not _fits(env.observation_space, agent.observation_space) or env.action_space != agent.action_space:
        raise ValueError(
            f"The model does not fit {name}: it has observations {describe_space(agent.observation_space)} and "
            f"actions {agent.action_space}, where the environment has {describe_space(env.observation_space)} and "
            f"{env.action_space}."
        )
    return env


def _fits(given: Any, needed: Any) -> bool:
    """As for ``predict``, a Box's bounds may differ, and an image's channels may come last."""
    if isinstance(given, spaces.Dict) and isinstance(needed, spaces.Dict):
        return given.keys() == needed.keys() and all(_fits(given[key], needed[key]) for key in given)
    if not (isinstance(given, spaces.Box) and isinstance(needed, spaces.Box)):
        return given == needed
    is_transposed = is_image_space(given) and VecTransposeImage.transpose_space(given).shape == needed.shape
    return is_transposed or given.shape == needed.shape
