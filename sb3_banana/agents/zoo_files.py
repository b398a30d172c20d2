"""What Zoo wrote down about a run: its command's arguments and its hyperparameters."""

import warnings
from pathlib import Path
from typing import Any

import yaml


class _DataLoader(yaml.SafeLoader):
    """Zoo dumps Python objects. This reads them as plain data, so that looking at a run executes nothing."""


def _as_data(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {tag: loader.construct_mapping(node, deep=True)}
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return dict(*items) if tag.endswith("collections.OrderedDict") else items
    return tag.removeprefix("name:") if tag.startswith("name:") else node.value


_DataLoader.add_multi_constructor("tag:yaml.org,2002:python/", _as_data)


def read_zoo_file(run: Path, name: str) -> dict[str, Any]:
    """``args.yml`` or ``config.yml`` of a run folder. Empty if the folder has none."""
    paths = list(run.glob(f"*/{name}"))
    if len(paths) != 1:
        return {}
    try:
        content = yaml.load(paths[0].read_bytes(), _DataLoader) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{paths[0]} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{paths[0]} does not hold Zoo's settings.")
    return content


def find_final_model(run: Path) -> Path | None:
    """The zip that Zoo saves at the end of a run, which has the name of the folder that holds ``args.yml``."""
    paths = (run / f"{args.parent.name}.zip" for args in run.glob("*/args.yml"))
    return next((path for path in paths if path.is_file()), None)


def finished_seeds(sweep: Path) -> dict[int, Path]:
    """The folder of each finished seed, with a warning about any others. Empty if this is no sweep's folder."""
    if not (sweep / "sweep.json").is_file():
        return {}
    folders = sorted((int(path.name[4:]), path) for path in sweep.glob("seed*") if path.name[4:].isdecimal())
    finished = {seed: path for seed, path in folders if (path / "finished").exists()}
    if finished and (others := [path.name for seed, path in folders if seed not in finished]):
        warnings.warn(f"Left out, since they are unfinished: {', '.join(others)}.", stacklevel=3)
    return finished
