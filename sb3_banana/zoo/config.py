"""Finding, reading and checking the YAML file that holds a run's settings."""

import difflib
import inspect
import re
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_banana.checks import refuse, whole_number

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package. A checkout holds it beside the package, where edits take effect at once.
PRESETS = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
MOST_YAML_BYTES = 1_000_000

# What Zoo takes out of an entry before the rest goes to the algorithm.
OPTIONAL_ZOO_KEYS = ("env_wrapper", "vec_env_wrapper", "callback")
ZOO_KEYS = ("n_timesteps", "n_envs", "normalize", "frame_stack", "env_kwargs", "monitor_kwargs", *OPTIONAL_ZOO_KEYS)
# What Zoo passes to the algorithm itself, from its command line.
ZOO_FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_yaml(config: str) -> bool:
    return config.endswith((".yml", ".yaml"))


def find_yaml(name: str) -> Path:
    """The file at this path or, if there is none, the preset of this name."""
    if Path(name).is_file():
        return Path(name)
    if Path(name).name == name and (PRESETS / name).is_file():
        return PRESETS / name
    presets = ", ".join(sorted(path.name for path in PRESETS.glob("*.yml")))
    raise FileNotFoundError(f"There is no file {name}, and no preset of that name. The presets are {presets}.")


def read_entry(path: Path, env_id: str, is_atari: bool = False) -> dict[str, Any]:
    """The settings for an environment. Unlike a plain YAML reader, this refuses empty values and repeated keys."""
    if path.stat().st_size > MOST_YAML_BYTES:
        raise ValueError(f"{path} is larger than {MOST_YAML_BYTES:,} bytes, the limit for a file of settings.")
    try:
        root = yaml.compose(path.read_text(encoding="utf-8"), yaml.SafeLoader)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML. Indent with spaces, and write `name: value`.\n{error}") from None
    entries = _children(path, root) if isinstance(root, yaml.MappingNode) else {}
    entry = entries.get(env_id, entries.get("atari" if is_atari else "default"))  # as Zoo chooses
    if not isinstance(entry, yaml.MappingNode):
        raise ValueError(
            f"{path} has no settings for {env_id}. Add `{env_id}:` with `name: value` lines indented below."
        )
    for name, node in entries.items():
        if isinstance(node, yaml.ScalarNode):
            raise ValueError(f"{path}, line {node.start_mark.line + 1}: indent {name} under its environment's name.")
    _check_values(path, entry)
    return yaml.SafeLoader("").construct_document(entry)


def _children(path: Path, mapping: yaml.MappingNode) -> dict[str, yaml.Node]:
    children = {}
    for key, node in mapping.value:
        if str(key.value) in children:
            raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value} is given twice. Keep one.")
        children[str(key.value)] = node
    return children


def _check_values(path: Path, mapping: yaml.MappingNode) -> None:
    for name, node in _children(path, mapping).items():
        if isinstance(node, yaml.MappingNode):
            _check_values(path, node)
        elif node.value == "" and name not in OPTIONAL_ZOO_KEYS:
            raise ValueError(
                f"{path}, line {node.start_mark.line + 1}: {name} is empty. Give it a value (a number for a numeric "
                "setting, or null to switch off an optional one), or delete the line to get the default."
            )


def parse_numbers(value: Any) -> Any:
    """YAML reads ``5e-4``, ``1e5`` and ``None`` as text. Whole numbers become ``int``, which serves for floats too."""
    if isinstance(value, dict | list):
        return _parse_nested_numbers(value)
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if isinstance(value, str) and value == "None" else value


def _parse_nested_numbers(value: Any) -> Any:
    """Nested values go to code that may care about their type, so ``0.0`` and ``"007"`` are left as they are."""
    if isinstance(value, dict):
        return {key: _parse_nested_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_nested_numbers(item) for item in value]
    return parse_numbers(value) if isinstance(value, str) and "e" in value.lower() else value


def check_entry(entry: dict[str, Any], algorithm: type) -> None:
    """Refuse settings that would make Zoo fail with an obscure error before the algorithm can check them."""
    allowed = sorted({*_keywords(algorithm), *ZOO_KEYS} - {*ZOO_FLAGS})
    for name in entry:
        if name in ZOO_FLAGS:
            raise ValueError(
                f"Zoo takes {name} from its command line: remove it from the settings and use {ZOO_FLAGS[name]}."
            )
        if name not in allowed:
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(str(name), allowed, n=1))
            raise ValueError(f"{algorithm.__name__} has no setting {name!r}.{hint} It has: {', '.join(allowed)}.")
    for name, example in (("policy", "MlpPolicy"), ("n_timesteps", 600_000)):
        if entry.get(name) is None:
            raise ValueError(f"The settings lack {name}. Add a line such as `{name}: {example}`.")
    for name in ("n_timesteps", "n_envs", "frame_stack"):
        whole_number(name, entry.get(name, 1), 1)
    if entry.get("normalize") and "frame_stack" in entry and issubclass(algorithm, OffPolicyAlgorithm):
        raise ValueError("SB3's replay cannot store frames that Zoo normalizes and then stacks. Drop one of the two.")
    rate = entry.get("learning_rate", 0)
    if rate is None or (isinstance(rate, str) and not NUMBER.fullmatch(rate.removeprefix("lin_"))):
        refuse("learning_rate", rate, "a number such as 5e-4, or a falling rate such as lin_5e-4")
    if not isinstance(entry.get("env_kwargs", {}), dict):
        refuse("env_kwargs", entry["env_kwargs"], "`name: value` lines indented below it")


def _keywords(algorithm: type) -> set[str]:
    """The public arguments of a class, with those that it hands on to its parent."""
    parameters = inspect.signature(algorithm).parameters.values()
    named = {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name[0] != "_"}
    return named | _keywords(algorithm.__mro__[1]) if any(p.kind is p.VAR_KEYWORD for p in parameters) else named
