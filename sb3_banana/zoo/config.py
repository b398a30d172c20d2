"""Finding, reading and checking the YAML file that holds a run's settings."""

import difflib
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_banana.checks import refuse, whole_number
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.zoo.policy_kwargs import POLICY_EXAMPLES, policy_advice

Entry = dict[str, Any]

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
    return config.lower().endswith((".yml", ".yaml"))


def find_yaml(name: str) -> Path:
    """The file at this path or, if there is none, the preset of this name."""
    if Path(name).is_file():
        return Path(name)
    if Path(name).name == name and (PRESETS / name).is_file():
        return PRESETS / name
    presets = ", ".join(sorted(path.name for path in PRESETS.glob("*.yml")))
    raise FileNotFoundError(f"There is no file {name}, and no preset of that name. The presets are {presets}.")


def read_entry(config: str, env_id: str, is_atari: bool = False) -> tuple[str, Entry]:
    """The name and the settings of an environment's entry, in a YAML file, a preset, a .py file or a module."""
    if is_yaml(config):
        path = find_yaml(config)
        entries = _read_yaml(path)
    elif config.endswith(".py"):
        variables: dict[str, Any] = {}
        exec(Path(config).read_bytes(), variables)
        entries = variables["hyperparams"]
    else:
        entries = import_module(config).hyperparams
    name = env_id if env_id in entries else "atari" if is_atari else "default"  # as Zoo chooses
    entry = entries.get(name)
    if isinstance(entry, yaml.MappingNode):
        _check_values(path, entry)
        entry = yaml.SafeLoader("").construct_document(entry)
    if not isinstance(entry, dict):
        raise ValueError(
            f"{config} has no settings for {env_id}. Add `{env_id}:` with `name: value` lines indented below."
        )
    return name, dict(entry)


def _read_yaml(path: Path) -> dict[str, yaml.Node]:
    """Each entry as a tree of nodes, in which empty values and repeated keys can still be seen."""
    if path.stat().st_size > MOST_YAML_BYTES:
        raise ValueError(f"{path} is larger than {MOST_YAML_BYTES:,} bytes, the limit for a file of settings.")
    try:
        root = yaml.compose(path.read_text(encoding="utf-8"), yaml.SafeLoader)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML. Indent with spaces, and write `name: value`.\n{error}") from None
    entries = _children(path, root) if isinstance(root, yaml.MappingNode) else {}
    for name, node in entries.items():
        if isinstance(node, yaml.ScalarNode):
            raise ValueError(f"{path}, line {node.start_mark.line + 1}: indent {name} under its environment's name.")
    return entries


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


def merge(entry: Entry, changes: Entry) -> Entry:
    """Unlike in Zoo, new ``env_kwargs`` add to the earlier ones."""
    for part in (entry, changes):
        if not isinstance(part.get("env_kwargs", {}), dict):
            refuse("env_kwargs", part["env_kwargs"], "`name: value` lines indented below it")
    env_kwargs = entry.get("env_kwargs", {}) | changes.get("env_kwargs", {})
    return entry | changes | ({"env_kwargs": env_kwargs} if env_kwargs else {})


def check_entry(entry: Entry, algorithm: type) -> None:
    """Refuse settings that would make Zoo fail with an obscure error before the algorithm can check them."""
    allowed = allowed_keys(algorithm)
    for name in entry:
        if name in ZOO_FLAGS:
            raise ValueError(
                f"Zoo takes {name} from its command line: remove it from the settings and use {ZOO_FLAGS[name]}."
            )
        if name in POLICY_EXAMPLES and name not in allowed:
            raise ValueError(f"{name} is a setting of the policy. {policy_advice(name)}")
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


def allowed_keys(algorithm: type) -> list[str]:
    ours = ["algorithm_class"] if issubclass(algorithm, DoubleDQN) else []
    return sorted({*setting_names(algorithm), *ZOO_KEYS, *ours})


def setting_names(algorithm: type) -> set[str]:
    """The arguments of a class that an entry may give, with those that the class hands on to its parent."""
    parameters = inspect.signature(algorithm).parameters.values()
    names = {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name[0] != "_"}
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        names |= setting_names(algorithm.__mro__[1])
    return names - ZOO_FLAGS.keys()
