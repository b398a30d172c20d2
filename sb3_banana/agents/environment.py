"""Rebuilding the environment that a model was trained on, as a plain Gymnasium environment."""

import warnings
from collections import Counter
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana.agents.adapters import FunctionAgent, NetworkAgent
from sb3_banana.agents.checking import UNREPEATABLE, difference_from_training, wrappers_remember
from sb3_banana.agents.models import Agent, ModelSource, load_model
from sb3_banana.checks import import_by_name
from sb3_banana.envs.banana import SIMULATOR_OPTIONS, BananaEnv, SimulatorOnlyError
from sb3_banana.envs.memory import make_memory_env
from sb3_banana.storage.env_record import NORMALIZER, STACK, EnvRecord, describe_space, fill_statistics, paired
from sb3_banana.storage.layers import (
    NOTATION_ADVICE,
    OWN_ENV_ADVICE,
    READABLE,
    Layer,
    TaskScore,
    describe,
    describe_vector,
    layers_in,
)
from sb3_banana.storage.plain_data import is_same, is_same_as_json, usable
from sb3_banana.storage.secrets import masked
from sb3_banana.storage.trace import Trace
from sb3_banana.storage.vector import wrappers_of
from sb3_banana.suites import find_spec

Options = dict[str, Any]
FORGETFUL = (READABLE, STACK, NORMALIZER)  # these carry nothing unsaved from one episode into the next


def make_env(model: ModelSource, env_id: str | None = None, *, trust: bool = False, **kwargs: Any) -> gym.Env:
    """Make the environment, with its wrappers, whose observations ``model.predict`` takes. Statistics are frozen.

    :param model: A model, a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent.
    :param env_id: The environment to play, even if it is not the one that the model was trained on.
    :param trust: Whether a file may run code that is stored in it, and import modules from the current folder.
    :param kwargs: Options for ``gym.make``, such as ``render_mode`` or ``executable``. They override recorded ones.
    :raises ValueError: If the result would not be what the model was trained on. The message says what is needed.
    """
    return rebuild_env(load_model(model, trust=trust), env_id, kwargs)


def open_env(
    agent: Agent, own: gym.Env | None, env_id: str | None, given: Options, to_evaluate: bool = False
) -> AbstractContextManager[gym.Env]:
    """A rebuilt environment, or else the user's ``own``, which stays open, with what the model or its entry added."""
    if own is None and not (env_id or given or record_of(agent).env_id):
        own = _copy_of_task(agent)
    if own is None:
        return rebuild_env(agent, env_id, given, to_evaluate)
    if not isinstance(own, gym.Env) or env_id or given:
        raise ValueError("env must be one Gymnasium environment. It is used as it is, so leave out env_id and options.")
    return nullcontext(_check_fit(_add_layers(own, record_of(agent), is_own=True), "this environment", agent))


def _copy_of_task(agent: Any) -> gym.Env | None:
    """For a task with no id, while the model still has it. Playing in the task itself would cut a training episode."""
    with suppress(Exception):  # the model may have none within reach, and copying runs the task's own code
        return deepcopy(agent.env.unwrapped.envs[0])
    return None


def rebuild_env(agent: Agent, env_id: str | None, given: Options, to_evaluate: bool = False) -> gym.Env:
    """``make_env``. With ``to_evaluate``, the run's ``--eval-env-kwargs`` apply too."""
    record = record_of(agent)
    if (name := env_id or record.env_id) is None:
        raise ValueError(
            f"The model does not name its environment. If that is registered with gym.register, give its id with "
            f"--env, or env_id= in Python. {OWN_ENV_ADVICE}"
        )
    try:
        for module in record.gym_packages:
            with suppress(ValueError):  # they are hints, and the error below says what is lacking
                if name not in gym.registry:
                    import_by_name("module", f"{module}:", record.is_trusted)
        spec = find_spec(name, trust=record.is_trusted or bool(env_id))
        if record.traces and len(record.traces[0].rows) and record.env_id in (None, name):
            _check(record, spec, given, is_chosen=bool(env_id))
        env = _make(record, spec, given, record.eval_env_kwargs if to_evaluate else {})
    except (gym.error.Error, ModuleNotFoundError, TypeError) as error:
        advice = " If a module of yours registers it, name that with --gym-packages, or import it in Python."
        is_unknown = isinstance(error, gym.error.UnregisteredEnv)
        raise ValueError(f"Cannot make {name}: {masked(str(error))}{advice * is_unknown}") from error
    try:
        return _check_fit(_add_layers(env, record), name, agent)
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


def _check(record: EnvRecord, spec: EnvSpec, given: Options, is_chosen: bool) -> None:
    """Replay steps of training on the task. What the user has chosen on purpose is played even if it differs."""
    recorded, machine = record.env_kwargs or {}, _machine_options(spec)
    changes = {x: y for x, y in given.items() if x not in ("render_mode", *machine) and not is_same(y, recorded.get(x))}
    if (key := repr((id(spec), changes, recorded, record.env_wrapper, is_chosen))) in record.checked:
        return
    singles = replace(record, layers=[layer for layer in record.layers if layer.kind != "vector"])

    def as_in_training(options: Options, trace: Trace) -> gym.Env:
        env = _add_layers(_make(record, spec, options), singles, is_frozen=False)
        for layer, wrapper in paired([Layer(name, saved_numbers=x) for name, x in trace.statistics], env):
            layer.restore(wrapper)
        return env

    problem = difference_from_training(record.traces, partial(as_in_training, changes))
    if problem and changes:  # if those explain it, all is well
        with suppress(Exception):  # without them, the task may be impossible to make
            problem = difference_from_training(record.traces, partial(as_in_training, {}))
    names = [x.short_name for x in record.layers if x.kind in ("other", "vector") and x.name not in FORGETFUL]
    make, wrap = partial(_make, record, spec, changes), partial(_add_layers, record=record)
    if names and problem in (None, UNREPEATABLE) and wrappers_remember(record.traces[0], make, wrap):
        problem = f"a wrapper ({', '.join(names)}) carries something from one episode into the next, which is not saved"
    elif problem not in (None, UNREPEATABLE):
        problem = f"{problem} under the same actions, as after a change to its code, or to the task after gym.make"
    differs = f"{spec.id} is not the task that the model was trained on: {problem}."
    if problem == UNREPEATABLE:
        warnings.warn(f"{spec.id} cannot be checked against the model's training, since {problem}.", stacklevel=4)
    elif problem and not (changes or is_chosen):
        raise ValueError(f"{differs} To play it anyway, add --env {spec.id} (env_id= in Python). {OWN_ENV_ADVICE}")
    elif problem:
        warnings.warn(differs, stacklevel=4)
    record.checked.add(key)


def _machine_options(spec: EnvSpec) -> tuple[str, ...]:
    maker = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return getattr(BananaEnv if maker is make_memory_env else maker, "machine_options", ())


def _make(record: EnvRecord, spec: EnvSpec, given: Options, more: Options | None = None) -> gym.Env:
    """The task, with the recorded options that are to be used. A file never gets to say which player to launch."""
    recorded, options = (record.env_kwargs or {}) | (more or {}), {}
    for name in recorded.keys() - {*given, *_machine_options(spec)}:
        advice = f"Give it again with --env-kwargs {name}:VALUE, or as {name}=VALUE in Python."
        options[name] = usable(recorded[name], f"The option {name} of {spec.id}", advice, record.is_trusted)
        if not record.is_exact and is_same_as_json(options[name], spec.kwargs.get(name, ...)):
            del options[name]
    if options.get("render_mode") != "rgb_array":  # only pictures can be a part of the task
        options.pop("render_mode", None)
    try:
        return gym.make(spec.id, **(options | given))
    except SimulatorOnlyError:  # it runs a real player, which has its own physics
        return gym.make(spec.id, **({x: y for x, y in options.items() if x not in SIMULATOR_OPTIONS} | given))


def _add_layers(env: gym.Env, record: EnvRecord, is_own: bool = False, is_frozen: bool = True) -> gym.Env:
    """Add the wrappers that ``env`` lacks: first those of ``env_wrapper``, and then the other recorded ones."""
    theirs, trust = list(wrappers_of(env)) if is_own else [], record.is_trusted
    for layers in (layers_in(record.env_wrapper, "other", trust), record.layers):
        found, added = describe(env).layers, None  # what a function has made goes by the names of both
        present = Counter(x.short_name for x in found) | Counter(type(x.wrapper).__name__ for x in found)
        for layer in layers:
            if present[layer.short_name] > 0:
                present[layer.short_name] -= 1
                if added and "reward" not in (added.kind, layer.kind):
                    raise _cannot_rebuild(added, f"It belongs beneath {layer.short_name}.")
            elif layer.kind in ("task", "inner"):
                continue
            elif is_own and not (layer.is_named or layer.kind == "vector" or layer.name == READABLE):
                lack = f"The model was trained behind {layer.short_name}, which this environment lacks."
                if layer.kind != "reward":
                    raise ValueError(f"{lack} Put that wrapper around it.")
                warnings.warn(f"{lack} It changes only rewards or the length of episodes.", stacklevel=2)
            else:
                is_first = not any(isinstance(wrapper, TaskScore) for wrapper in wrappers_of(env))
                env, added = _wrap(TaskScore(env) if is_first else env, layer, trust), layer
    fill_statistics(record.layers, env)
    saved = {id(wrapper): layer for layer, wrapper in paired(record.layers, env)}
    for wrapper in wrappers_of(env):
        if is_frozen and wrapper not in theirs:
            _freeze(wrapper, saved.get(id(wrapper), Layer("")))
    return env


def _freeze(wrapper: Any, saved: Layer) -> None:
    """Give a new wrapper the saved numbers. Playing must not change its statistics."""
    if "obs_rms" in vars(wrapper) and not any(path[0] == "obs_rms" for path in saved.numbers):
        raise ValueError(
            f"The model was trained behind {type(wrapper).__name__}, whose statistics were not saved. Only our "
            f"algorithms save them, and not from a SubprocVecEnv. VecNormalize has no such limits. {OWN_ENV_ADVICE}"
        )
    saved.restore(wrapper, only_statistics=saved.kind == "task")  # the options decide about the task itself
    if isinstance(wrapper, VecNormalize):
        wrapper.training = wrapper.norm_reward = False  # raw rewards keep their meaning
    elif isinstance(wrapper, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
        wrapper.update_running_mean = False


def _wrap(env: gym.Env, layer: Layer, trust: bool) -> gym.Env:
    if layer.arguments is None:
        raise _cannot_rebuild(layer, "The file holds only its name.")
    try:
        outer = layer.wrap(env, trust)
    except Exception as error:  # the wrapper's own code may raise anything
        raise _cannot_rebuild(layer, str(error) if isinstance(error, ValueError) else f"{error!r}.") from error
    if layer.is_named or layer.kind == "vector" or outer is env:
        return outer
    if outer.env is not env:
        raise _cannot_rebuild(layer, "It adds other wrappers beneath itself.")
    # Earlier releases read undeclared arguments from attributes, which was right only if they arrive there unchanged.
    kept = {} if "_saved_kwargs" in vars(outer) else {name.lstrip("_"): x for name, x in sorted(vars(outer).items())}
    for name in kept.keys() & layer.arguments.keys():
        if not is_same(kept[name], usable(layer.arguments[name], "", "", trust)):
            raise _cannot_rebuild(layer, f"It changes its argument {name} before it keeps it.")
    return outer


def _cannot_rebuild(layer: Layer, reason: str) -> ValueError:
    advice = OWN_ENV_ADVICE if layer.is_named or layer.kind == "vector" else f"{NOTATION_ADVICE} {OWN_ENV_ADVICE}"
    return ValueError(f"The model was trained behind {layer.name}, which cannot be rebuilt. {reason.strip()} {advice}")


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
    return given.shape == needed.shape or (is_image_space(given) and (given.shape[2], *given.shape[:2]) == needed.shape)
