"""Saving that cannot lose the previous file, and loading that says what is wrong."""

import difflib
import inspect
import io
import json
import pickle
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana.ddqn.env_record import describe_env, describe_normalization, describe_space, env_attribute
from sb3_banana.ddqn.replay import end_episodes
from sb3_banana.files import atomic_write

FORMAT_VERSION = 1

File = str | Path | io.BufferedIOBase
SelfStorage = TypeVar("SelfStorage", bound="SafeStorage")


class SafeStorage(DQN):
    """SB3's ``save`` and ``load``, made atomic and checked. The zip also records how to rebuild the environment.

    The attributes below are saved with the others, so a model that is loaded without an environment keeps them.
    """

    env_id: str | None = None
    env_kwargs: dict[str, Any] | None = None
    env_wrapper: Any = None  # in the notation of Zoo's YAML; set by whoever applied it
    wrapper_names: list[str] | None = None  # of all the Gymnasium wrappers, to notice one that cannot be rebuilt
    frame_stack: int | None = None
    normalization: dict[str, Any] | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        self._record_env()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._record_env()

    def _record_env(self) -> None:
        # Not left until save(): by then the environment's processes may be closed, or stuck in a step.
        if self.env is not None:
            vars(self).update(describe_env(self.env))

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model as SB3 does. A kill or a full disk leaves the previous file whole."""
        self.format_version = FORMAT_VERSION
        self.algorithm = _algorithm_name(type(self))
        if self._vec_normalize_env is not None:
            self.normalization = describe_normalization(self._vec_normalize_env)
        if not isinstance(path, str | Path):
            super().save(path, exclude, include)
            return
        archive = io.BytesIO()  # torch would report a failed write as an obscure RuntimeError
        super().save(archive, exclude, include)
        with atomic_write(_path_to_write(path, ".zip")) as file:
            file.write(archive.getbuffer())

    def save_replay_buffer(self, path: File) -> None:
        """Save the replay buffer as SB3 does. A kill or a full disk leaves the previous file whole."""
        if not isinstance(path, str | Path):
            super().save_replay_buffer(path)
            return
        with atomic_write(_path_to_write(path, ".pkl")) as file:
            super().save_replay_buffer(file)

    @classmethod
    def load(
        cls: type[SelfStorage],
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfStorage:
        """Load a model as SB3 does. The zip holds pickles, so load only what comes from people you trust.

        :raises ValueError: If the file is damaged, has a newer format, or holds a model of another algorithm or for
            other spaces, or if a keyword names no setting.
        """
        if isinstance(path, str | Path):
            path = path_to_read(path, ".zip")
        settings = read_settings(path)
        _check_algorithm(path, settings, _algorithm_name(cls))
        _check_keywords(kwargs, cls, settings)
        if env is not None:
            env = cls._wrap_env(env, settings.get("verbose", 0))
            _check_env(path, settings, env, custom_objects)
        kwargs = _as_in_constructor(kwargs, settings, replaced=custom_objects or ())
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer as SB3 does. If it is damaged or does not fit, the model keeps the one it has."""
        if isinstance(path, str | Path):
            path = path_to_read(path, ".pkl")
        own = self.replay_buffer
        try:
            try:
                super().load_replay_buffer(path, truncate_last_traj)
            except (EOFError, pickle.UnpicklingError, AssertionError) as error:
                raise ValueError(f"{path} is truncated, or is not a replay buffer ({error}).") from error
            assert own is not None and self.replay_buffer is not None
            _check_buffer(path, self.replay_buffer, own)
        except BaseException:
            self.replay_buffer = own
            raise
        # An n-step buffer sums rewards when it is sampled, so the same transitions serve any discount and length.
        for name, value in (("gamma", self.gamma), ("n_steps", getattr(own, "n_steps", 1))):
            if hasattr(self.replay_buffer, name):
                setattr(self.replay_buffer, name, value)
        if truncate_last_traj:
            end_episodes(self.replay_buffer)
        if self.replay_buffer.buffer_size != own.buffer_size:
            size = self.replay_buffer.buffer_size * self.n_envs
            warnings.warn(f"{path} keeps its size: buffer_size is {size:,}, not {self.buffer_size:,}.", stacklevel=2)
            self.buffer_size = size


def path_to_read(path: str | Path, suffix: str) -> Path:
    """SB3 lets the suffix be left out."""
    for candidate in (Path(path), Path(f"{path}{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{path} is a folder, not a {suffix} file." if Path(path).is_dir() else f"No file {path}.")


def read_settings(path: File) -> dict[str, Any]:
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
            settings = json.loads(archive.read("data"))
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


def unpickle(settings: dict[str, Any], name: str) -> Any:
    """One attribute from what ``read_settings`` returned."""
    return json_to_data(json.dumps({name: settings.get(name)})).get(name)


def _path_to_write(path: str | Path, suffix: str) -> Path:
    return Path(path) if Path(path).suffix else Path(f"{Path(path)}{suffix}")


def _algorithm_name(cls: type) -> str:
    """A user's subclass goes by the name of the class of ours that it extends."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_banana."))


def _check_algorithm(path: File, settings: dict[str, Any], expected: str) -> None:
    saved = settings.get("algorithm")
    if saved is None:
        policy = unpickle(settings, "policy_class")
        if policy is not None and not issubclass(policy, DQNPolicy):
            raise ValueError(f"{path} holds a {policy.__name__}, which {expected} cannot load. Use its own algorithm.")
        saved = "DoubleDQN"  # stock DQN has the same networks
    if saved != expected:
        raise ValueError(f"{path} does not hold a {expected} model. Load it with {saved}.load, or its --algo in Zoo.")


def _check_keywords(keywords: Iterable[str], cls: type, settings: dict[str, Any]) -> None:
    arguments = {name for base in cls.__mro__ for name in inspect.signature(base).parameters}
    known = {*arguments, *settings, *inspect.get_annotations(SafeStorage)}
    for name in keywords:
        if name not in known:
            closest = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {closest[0]!r}?" if closest else ""
            raise ValueError(f"{cls.__name__} has no setting {name!r}.{hint}")


def _as_in_constructor(keywords: dict[str, Any], settings: dict[str, Any], replaced: Iterable[str]) -> dict[str, Any]:
    """Keywords of ``load``, with the defaults that they would meet in the constructor."""
    # What "auto" chose may no longer suit: tau, say, when target_update_interval is new.
    chosen = settings.get("_automatic", {})
    automatic = {name: "auto" for name, value in chosen.items() if settings[name] == value and name not in replaced}
    if keywords.get("policy_kwargs") is not None and "net_arch" in (saved := unpickle(settings, "policy_kwargs")):
        keywords = keywords | {"policy_kwargs": {"net_arch": saved["net_arch"], **keywords["policy_kwargs"]}}
    return automatic | keywords


def _check_env(path: File, settings: dict[str, Any], env: VecEnv, custom_objects: dict[str, Any] | None) -> None:
    spec = env_attribute(env, "spec")
    saved_id, given_id = settings.get("env_id"), None if spec is None else spec.id
    for name in ("observation_space", "action_space"):
        saved, given = (custom_objects or {}).get(name, unpickle(settings, name)), getattr(env, name)
        if saved != given:
            raise ValueError(
                f"{path} is a model for {saved_id or 'another environment'}, and does not fit "
                f"{given_id or 'this environment'} as given: its {name.replace('_', ' ')} is {describe_space(saved)}, "
                f"not {describe_space(given)}. Use the environment, options and preprocessing that it was trained with."
            )
    if saved_id and given_id and saved_id != given_id:  # with equal spaces, this may be transfer learning
        warnings.warn(f"{path} was trained on {saved_id}, not on {given_id}.", stacklevel=3)


def _check_buffer(path: File, loaded: ReplayBuffer, own: ReplayBuffer) -> None:
    if loaded.n_envs != own.n_envs:
        problem = f"it was filled with n_envs={loaded.n_envs}, and the model has n_envs={own.n_envs}"
    elif (loaded.observation_space, loaded.action_space) != (own.observation_space, own.action_space):
        saved, needed = (f"{describe_space(b.observation_space)} and {b.action_space}" for b in (loaded, own))
        problem = f"its spaces are {saved}, and the model's are {needed}"
    elif getattr(own, "n_steps", 1) > 1 and not hasattr(loaded, "n_steps"):
        problem = "it gives one-step returns only, and the model has n_steps above 1"
    else:
        return
    raise ValueError(f"The replay buffer {path} does not fit: {problem}. Match the settings, or go on without it.")
