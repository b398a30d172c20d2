"""Saving that cannot lose the previous file, and loading that says what is wrong."""

import difflib
import inspect
import io
import json
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana.ddqn.env_record import RECORDED_ATTRIBUTES, describe_space, env_attribute
from sb3_banana.files import atomic_write

FORMAT_VERSION = 1

File = str | Path | io.BufferedIOBase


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


def path_to_read(path: File, suffix: str) -> File:
    """As in SB3, the suffix may be left out."""
    if not isinstance(path, str | Path):
        return path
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


def algorithm_name(cls: type) -> str:
    """A user's subclass goes by the name of the class of ours that it extends."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_banana."))


def class_to_load(path: File, settings: dict[str, Any], cls: type) -> Any:
    """``cls``, or the user's subclass that the zip names when ``cls`` is one of ours."""
    saved, expected = settings.get("algorithm"), algorithm_name(cls)
    if saved is None:
        policy = unpickle(settings, "policy_class")
        if policy is not None and not issubclass(policy, DQNPolicy):
            raise ValueError(f"{path} holds a {policy.__name__}, which {expected} cannot load. Use its own algorithm.")
        saved = "DoubleDQN"  # stock DQN has the same networks
    if saved != expected:
        raise ValueError(f"{path} does not hold a {expected} model. Load it with {saved}.load, or its --algo in Zoo.")
    is_ours = cls.__module__.startswith("sb3_banana.")
    return import_class(settings["algorithm_class"]) if is_ours and settings.get("algorithm_class") else cls


def import_class(name: str) -> Any:
    """The class ``"module.Class"``. The module may be in the current folder, which commands do not search."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"The algorithm_class {name} cannot be imported ({error}). Name it as module.Class, and run the command "
            "from that module's folder or add the folder to PYTHONPATH."
        ) from error


def keywords_for_load(
    keywords: dict[str, Any], settings: dict[str, Any], cls: type, replaced: dict[str, Any]
) -> dict[str, Any]:
    """The keywords of ``load``, checked, with the defaults that they would meet in the constructor.

    :param settings: Those in the zip.
    :param replaced: The ``custom_objects`` of ``load``.
    """
    arguments = {name for base in cls.__mro__ for name in inspect.signature(base).parameters}
    known = {*arguments, *settings, *RECORDED_ATTRIBUTES, "algorithm_class"}
    for name in keywords.keys() - known:
        hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, known, n=1))
        raise ValueError(f"{cls.__name__} has no setting {name!r}.{hint}")
    # What "auto" chose may no longer suit: tau, say, when target_update_interval is new.
    chosen = settings.get("_automatic", {})
    automatic = {name: "auto" for name, value in chosen.items() if settings[name] == value and name not in replaced}
    if keywords.get("policy_kwargs") is not None and "net_arch" in (saved := unpickle(settings, "policy_kwargs")):
        keywords = keywords | {"policy_kwargs": {"net_arch": saved["net_arch"], **keywords["policy_kwargs"]}}
    # SB3 applies custom_objects only to what the zip holds, and a zip of the first release lacks the newer settings.
    newer = {name: replaced[name] for name in replaced.keys() & {"predict_with", "gap_penalty"} - settings.keys()}
    return _upgrades(settings) | automatic | newer | keywords


def _upgrades(settings: dict[str, Any]) -> dict[str, Any]:
    """Attributes that the first release did not save, and that follow from those that it did."""
    if "_first_epsilon" in settings:
        return {}
    upgrades = {"predict_with": settings.get("predict_with", "online")}
    upgrades |= {"_first_epsilon": settings.get("exploration_initial_eps") if settings.get("num_timesteps") else None}
    if "_linear_horizon" not in settings:  # a zip of SB3's own DQN
        upgrades["_linear_horizon"] = settings.get("_total_timesteps", 0)
    # Only `import` made a model that names an environment, but has never been given one.
    if settings.get("env_id") and settings.get("wrapper_names") is None and not settings.get("num_timesteps"):
        upgrades |= {"imported": True, "predict_with": "target"}  # its two networks are still the same
    return upgrades


def check_env(path: File, settings: dict[str, Any], env: VecEnv, custom_objects: dict[str, Any] | None) -> None:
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


def header(cls: type) -> dict[str, Any]:
    """What every zip says of itself: its format, and the class that wrote it."""
    own = None if cls.__module__.startswith("sb3_banana.") else f"{cls.__module__}.{cls.__qualname__}"
    return {"format_version": FORMAT_VERSION, "algorithm": algorithm_name(cls), "algorithm_class": own}


@dataclass(frozen=True)
class LoadPlan:
    """The class that loads a zip, and the arguments for SB3's ``load``."""

    cls: Any
    path: File
    custom_objects: dict[str, Any]
    keywords: dict[str, Any]
    settings: dict[str, Any]

    @property
    def verbose(self) -> int:
        return self.settings.get("verbose", 0)

    def check_env(self, env: VecEnv) -> None:
        check_env(self.path, self.settings, env, self.custom_objects)


def plan_load(cls: type, path: File, custom_objects: dict[str, Any] | None, keywords: dict[str, Any]) -> LoadPlan:
    """Check a zip and the arguments of ``cls.load``."""
    path, replaced = path_to_read(path, ".zip"), custom_objects or {}
    settings = read_settings(path)
    cls = class_to_load(path, settings | replaced | keywords, cls)
    return LoadPlan(cls, path, replaced, keywords_for_load(keywords, settings, cls, replaced), settings)
