"""The format of saved models: writing one without losing the previous file, and reading one of any release."""

import inspect
import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import data_to_json, json_to_data
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana.checks import algorithms, arguments_of, class_by_name, import_advice, refuse_unknown
from sb3_banana.files import atomic_write
from sb3_banana.storage.env_record import RECORDED_ATTRIBUTES, check_spaces
from sb3_banana.storage.upgrades import upgrades_for
from sb3_banana.storage.vector import env_attribute

FORMAT_VERSION = 3
# A subclass that overrides only these learns in its own way, but plays as our class does with the same weights.
_LEARNING_METHODS = {
    *("__init__", "learn", "collect_rollouts", "_sample_action", "_store_transition", "_on_step", "train", "_sample"),
    *("_penalize_gaps", "_loss", "_optimize", "_update_target", "_update_priorities", "_record_values"),
    *("_q_and_targets", "_setup_learn", "dump_logs", "_excluded_save_params"),
}

T = TypeVar("T")
_MARKED: list[Any] = []
File = str | Path | io.BufferedIOBase
Settings = dict[str, Any]
Names = Iterable[str] | None

# Writing


def writer(path: File, suffix: str) -> AbstractContextManager[Any]:
    """An open file that takes the place of ``path`` once it is whole. As in SB3, the suffix may be left out."""
    if not isinstance(path, str | Path):
        return nullcontext(path)
    return atomic_write(path if Path(path).suffix else f"{Path(path)}{suffix}")


@contextmanager
def model_writer(path: File) -> Iterator[io.BytesIO]:
    """Collects the zip in memory first, since torch would report a failed write as an obscure RuntimeError."""
    archive = io.BytesIO()
    yield archive
    with writer(path, ".zip") as file:
        file.write(archive.getbuffer())


def make_savable(model: BaseAlgorithm, exclude: Names = None, include: Names = None) -> None:
    """Prepare a shallow copy of a model for SB3's ``save``, so that no attribute of a subclass can lose a run."""
    attributes, (state_dicts, variables) = vars(model), model._get_torch_save_params()
    skipped = {*(exclude or ()), *model._excluded_save_params()}.difference(include or ())
    for name in attributes.keys() - skipped - {name.partition(".")[0] for name in state_dicts + variables}:
        if isinstance(attributes[name], dict) and not all(isinstance(key, str) for key in attributes[name]):
            attributes[name] = _Whole(attributes[name])
        try:
            data_to_json({name: attributes[name]})
        except Exception as error:  # pickling runs the value's own code, which may raise anything
            problem = f"The model's attribute {name} cannot be saved ({error})"
            if name in ("policy_class", "policy_kwargs"):
                raise ValueError(f"{problem}, and without it the network could not be loaded.") from error
            warnings.warn(f"{problem}, so it is left out. Name it in _excluded_save_params().", stacklevel=3)
            del attributes[name]


def try_saving(model: BaseAlgorithm) -> None:
    """Say before a run, and not after it, what cannot be saved."""
    try:
        make_savable(copy(model))
    except ValueError as error:  # the model may never be saved, so it still learns
        warnings.warn(str(error), stacklevel=4)


@dataclass(slots=True)
class _Whole:
    """Gets a dict pickled. SB3 would turn its keys into text, or fail on them."""

    value: dict[Any, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self.value,)


def with_copies(cls: type[T]) -> type[T]:
    """Marks ``DoubleDQN``. The class in a user's copy of its file has this mark too, and counts as a subclass."""
    if _MARKED:
        _MARKED[0].register(cls)
    _MARKED.append(cls)
    return cls


def header(cls: type) -> Settings:
    """What every zip says of itself: its format, and the class that wrote it."""
    ours, find = _our_ancestor(cls), inspect.getattr_static
    methods = {name for name in dir(ours) if hasattr(find(ours, name), "__get__")}
    overridden = {name for name in methods if find(cls, name, None) != find(ours, name)}
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": ours.__name__,
        "algorithm_class": None if cls is ours else f"{cls.__module__}.{cls.__qualname__}",
        # A mixin brings a __dict__ and a __weakref__ of its own.
        "plays_like_algorithm": overridden <= {*_LEARNING_METHODS, "__dict__", "__weakref__"},
    }


def _our_ancestor(cls: type) -> type:
    """``DoubleDQN`` or ``Rainbow``, whichever ``cls`` is, extends or is a copy of."""
    ours = algorithms()
    return ours["rainbow" if issubclass(cls, ours["rainbow"]) else "ddqn"]


# Reading


def path_to_read(path: File, suffix: str) -> File:
    """As in SB3, the suffix may be left out."""
    if not isinstance(path, str | Path):
        return path
    for candidate in (Path(path), Path(f"{path}{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{path} is a folder, not a {suffix} file." if Path(path).is_dir() else f"No file {path}.")


def read_settings(path: File) -> Settings:
    """The attributes in an SB3 zip that is whole and not too new. Pickled ones stay pickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (damaged := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"bad checksum for {damaged}")
            # The weights are zips themselves, so a file that is cut short can pass for one of those.
            if min((member.header_offset for member in archive.infolist()), default=0) > 0:
                raise zipfile.BadZipFile("its end is missing")
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                hint = "If it is a PyTorch checkpoint, convert it with `sb3-banana import`."
                raise ValueError(f"{path} is not a Stable-Baselines3 model. {hint}")
            settings = json.loads(archive.read("data").decode())
    except (zipfile.BadZipFile, zlib.error, EOFError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a saved model ({error}).") from error
    check_format(path, settings.get("format_version", FORMAT_VERSION))
    return settings


def check_format(path: File, version: Any) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this sb3-banana reads. "
            "Upgrade sb3-banana."
        )


def is_pickled(value: object) -> bool:
    """Whether a value from ``read_settings`` is a pickle, which SB3 makes of all that JSON cannot hold."""
    return isinstance(value, dict) and ":serialized:" in value


def unpickle(settings: Settings, name: str, replaced: Settings | None = None) -> Any:
    """One attribute from what ``read_settings`` returned, unless ``replaced`` has it. This runs code from the zip."""
    try:
        return json_to_data(json.dumps({name: settings.get(name)}), replaced).get(name)
    except ImportError as error:
        raise ValueError(f"The model's {name} cannot be imported ({error}). {import_advice(error)}") from error


@dataclass(frozen=True)
class LoadPlan:
    """The class that loads a zip, and the arguments for SB3's ``load``."""

    cls: Any
    path: File
    custom_objects: Settings
    keywords: Settings
    verbose: int
    env_id: str | None
    spaces: tuple[Any, Any]
    mask_source: Any  # None for a model that uses no masks

    def check_env(self, env: VecEnv) -> None:
        given_id = getattr(env_attribute(env, "spec"), "id", None)
        if isinstance(self.spaces[0], gym.Space):  # SB3 converts those of the old gym, and then checks them itself
            mismatch = f"{self.path} is a model for {self.env_id or 'another environment'}, and does not fit"
            given = env.observation_space, env.action_space
            check_spaces(self.spaces, given, f"{mismatch} {given_id or 'this environment'} as given")
        if self.env_id and given_id and self.env_id != given_id:  # with equal spaces, this may be transfer learning
            warnings.warn(f"{self.path} was trained on {self.env_id}, not on {given_id}.", stacklevel=3)


def plan_load(cls: type, path: File, custom_objects: Settings | None, keywords: Settings) -> LoadPlan:
    """Check a zip and the arguments of ``cls.load``, and bring what an older release saved up to date."""
    path, replaced = path_to_read(path, ".zip"), custom_objects or {}
    settings = read_settings(path)
    spaces = unpickle(settings, "observation_space", replaced), unpickle(settings, "action_space", replaced)
    _check_algorithm(path, settings, replaced, _our_ancestor(cls).__name__)
    cls = recorded_class(path, (settings | replaced | keywords).get("algorithm_class"), cls)
    upgrades = upgrades_for(settings) | ({} if "algorithm" in settings else _users_buffer(settings, replaced))
    keywords = upgrades | _checked_keywords(cls, settings, replaced, keywords) | header(cls)
    mask_source = settings["mask_source"] if settings.get("uses_masks") else keywords.get("mask_source")
    verbose, env_id = settings.get("verbose", 0), settings.get("env_id")
    return LoadPlan(cls, path, replaced, keywords, verbose, env_id, spaces, mask_source)


def _check_algorithm(path: File, settings: Settings, replaced: Settings, expected: str) -> None:
    if "algorithm" not in settings:
        policy = unpickle(settings, "policy_class", replaced)
        if policy is not None and not issubclass(policy, DQNPolicy):
            raise ValueError(f"{path} holds a {policy.__name__}, which {expected} cannot load. Use its own algorithm.")
    if (saved := settings.get("algorithm", "DoubleDQN")) != expected:  # stock DQN has the networks of DoubleDQN
        raise ValueError(f"{path} does not hold a {expected} model. Load it with {saved}.load, or its --algo in Zoo.")


def recorded_class(path: File, name: str | None, cls: type, trust: bool = True) -> Any:
    """The subclass of ``cls`` that saved the zip under this name. A user's own ``cls`` may stand in for it."""
    if name is None:
        return cls
    if cls is not _our_ancestor(cls):
        with suppress(ValueError):
            return class_by_name("algorithm_class", name, cls)
        return cls
    try:
        return class_by_name("algorithm_class", name, cls, trust)
    except ValueError as error:
        short = str(name).rpartition(".")[2]
        is_local = str(name).startswith("__main__.") or "<locals>" in str(name)
        cause = f"The class {name} was defined in a script, a notebook or a function." if is_local else error
        raise ValueError(
            f"{path} needs its own class. {cause} In Python, {short}.load(path) gives a model that every function "
            f"takes. For the commands, put the class in a module, then load the model with it and save it again. "
            f"{cls.__name__}.load(path, algorithm_class=None) takes the weights and leaves out the class."
        ) from error


def _checked_keywords(cls: type, settings: Settings, replaced: Settings, keywords: Settings) -> Settings:
    """The keywords of ``load``, with the defaults that they would meet in the constructor."""
    arguments = arguments_of(cls)
    for name in keywords:
        refuse_unknown(name, {*arguments, *settings, *RECORDED_ATTRIBUTES, "algorithm_class"}, cls.__name__)
    # What "auto" chose may no longer suit: tau, say, when target_update_interval is new.
    chosen = settings.get("_automatic", {})
    automatic = {name: "auto" for name, value in chosen.items() if settings[name] == value and name not in replaced}
    # SB3 applies custom_objects only to what the zip holds, and an older zip lacks the newer settings.
    newer = arguments.keys() - settings.keys() - {"policy", "env", "device"}
    keywords = automatic | {name: replaced[name] for name in newer & replaced.keys()} | keywords
    if keywords.get("policy_kwargs") is not None and "net_arch" in (saved := unpickle(settings, "policy_kwargs")):
        keywords["policy_kwargs"] = {"net_arch": saved["net_arch"], **keywords["policy_kwargs"]}
    return keywords


def _users_buffer(settings: Settings, replaced: Settings) -> Settings:
    """Stock ``DQN`` saves the buffer that it has chosen as if the user had. That would outlive a new ``n_steps``."""
    automatic = [NStepReplayBuffer] if settings.get("n_steps", 1) > 1 else [ReplayBuffer, DictReplayBuffer]
    if "replay_buffer_class" in replaced or unpickle(settings, "replay_buffer_class") not in automatic:
        return {}
    keywords = unpickle(settings, "replay_buffer_kwargs", replaced) or {}
    given = {name: value for name, value in keywords.items() if name not in ("n_steps", "gamma")}
    return {"replay_buffer_class": None, "replay_buffer_kwargs": given}
