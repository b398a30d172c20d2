"""Where Zoo and a sweep put the files of a run. Reading them runs no stored code, unless that is asked for."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

MONITOR_FILES = "*monitor.csv"


@dataclass(frozen=True)
class _Named:
    """A folder's attribute that gives the path of this name inside it."""

    name: str

    def __get__(self, folder: "RunFolder | SweepFolder", owner: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    """A folder such as ``logs/ddqn/Banana-v0_1``. Any of its files may be missing.

    The models lie in the folder itself, and Zoo's records in a subfolder that is named after the environment.

    :param is_trusted: Build the Python objects in ``args`` and ``config``, as Zoo does. That can run any code.
    """

    path: Path
    is_trusted: bool = False

    rolling_checkpoint = _Named("latest.zip")  # the latest model of a run that is under way, or was killed
    solved_model = _Named("solved.zip")
    solved_record = _Named("solved.json")
    replay_buffer = _Named("replay_buffer.pkl")
    evaluations = _Named("evaluations.npz")
    values = _Named("values.npz")
    final_score = _Named("score.json")  # of the final model's greedy episodes, and of random play

    @classmethod
    def all_below(cls, folder: Path) -> list["RunFolder"]:
        """The runs at or below ``folder`` that got as far as recording their arguments."""
        return [cls(path) for path in sorted({args.parent.parent for args in folder.rglob("*/args.yml")})]

    @property
    def args(self) -> dict[str, Any]:
        """The flags of Zoo's command. Empty if the folder has no record of them."""
        return self._read("args.yml")

    @property
    def config(self) -> dict[str, Any]:
        """The run's entry of settings. Empty if the folder has no record of it."""
        return self._read("config.yml")

    @property
    def statistics(self) -> Path:
        """The pickle of the run's ``VecNormalize``."""
        return self._records / "vecnormalize.pkl"

    @property
    def final_model(self) -> Path:
        """The zip that is saved when the run ends."""
        return self.path / f"{self._records.name}.zip"

    @property
    def monitor_files(self) -> list[Path]:
        """One for each of the run's environments."""
        return sorted(path for path in self.path.glob(MONITOR_FILES) if not path.name.startswith("."))

    @property
    def _records(self) -> Path:
        found = list(self.path.glob("*/args.yml"))
        return found[0].parent if len(found) == 1 else self.path / "no records"

    def _read(self, name: str) -> dict[str, Any]:
        path, loader = self._records / name, yaml.UnsafeLoader if self.is_trusted else _DataLoader
        try:
            content = (path.is_file() and yaml.load(path.read_bytes(), loader)) or {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not valid YAML: {error}") from error
        if not isinstance(content, dict):
            raise ValueError(f"{path} does not hold Zoo's settings.")
        return dict(content)


@dataclass(frozen=True)
class SweepFolder:
    """The folder of ``sb3-banana sweep``. Seed N has ``seedN`` in it as Zoo's log folder."""

    path: Path

    record = _Named("sweep.json")  # the setting that all seeds share
    recorded_yaml = _Named("recorded.yml")  # the entry with which the sweep began, once the default YAML has changed
    lock = _Named(".lock")
    attempts = _Named(".unfinished")  # what unfinished seeds left behind; `plot` passes over hidden folders

    def logs(self, seed: int) -> Path:
        return self.path / f"seed{seed}"

    def output(self, seed: int) -> Path:
        return self.logs(seed) / "output.txt"

    def stop_mark(self, seed: int) -> Path:
        """Asks the seed's trainer to save and end."""
        return self.logs(seed) / ".stop"

    def finished_mark(self, seed: int) -> Path:
        return self.logs(seed) / "finished"

    def is_finished(self, seed: int) -> bool:
        return self.finished_mark(seed).exists()

    def seeds(self) -> list[int]:
        """Those that have been started."""
        return sorted(int(path.name[4:]) for path in self.path.glob("seed*") if path.name[4:].isdecimal())

    def finished_seeds(self) -> dict[int, Path]:
        """The folder of each finished seed, with a warning about any others. Empty if this is no sweep's folder."""
        seeds = self.seeds() if self.record.is_file() else []
        finished = {seed: self.logs(seed) for seed in seeds if self.is_finished(seed)}
        if finished and (others := [self.logs(seed).name for seed in seeds if seed not in finished]):
            warnings.warn(f"Left out, since they are unfinished: {', '.join(others)}.", stacklevel=3)
        return finished


class UnbuiltObject(str):
    """Stands for a Python object in one of Zoo's records: the name of a class or function, or the call that made it."""


def holds_unbuilt_object(value: Any) -> bool:
    """Whether a value from ``args`` or ``config`` differs from the one that the run had."""
    if isinstance(value, dict):
        return holds_unbuilt_object(list(value.items()))
    if isinstance(value, list | tuple | set):
        return any(map(holds_unbuilt_object, value))
    return isinstance(value, UnbuiltObject)


class _DataLoader(yaml.SafeLoader):
    """Zoo dumps Python objects, and building one could run any code."""

    def construct_python(self, tag: str, node: yaml.Node) -> Any:
        kind, _, name = tag.partition(":")
        if isinstance(node, yaml.MappingNode):
            return UnbuiltObject(f"{name}({self.construct_mapping(node, deep=True)})")
        if not isinstance(node, yaml.SequenceNode):
            return UnbuiltObject(name or node.value)
        items = self.construct_sequence(node, deep=True)
        if name == "collections.OrderedDict":
            return dict(*items)
        return tuple(items) if kind == "tuple" else UnbuiltObject(f"{name}({', '.join(map(repr, items))})")


_DataLoader.add_multi_constructor("tag:yaml.org,2002:python/", _DataLoader.construct_python)
