"""Finding, reading and checking the YAML file that holds a run's settings."""

import inspect
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_banana.checks import import_by_name, refuse, refuse_unknown, whole_number
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.entries.parsing import NUMBER, POLICY_EXAMPLES, Entry, parse_values, policy_advice

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package. A checkout holds it beside the package, where edits take effect at once.
PRESETS = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
MOST_YAML_BYTES = 1_000_000

# What Zoo takes out of an entry before the rest goes to the algorithm.
OPTIONAL_ZOO_KEYS = ("env_wrapper", "vec_env_wrapper", "callback")
ZOO_KEYS = ("n_timesteps", "n_envs", "normalize", "frame_stack", "env_kwargs", "monitor_kwargs", *OPTIONAL_ZOO_KEYS)
# What Zoo passes to the algorithm itself, from its command line.
ZOO_FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
# A setting that the user gives, and the one of an entry that would say the same thing in another way.
REPLACES = {
    "gradient_steps": "replay_ratio",
    "learning_rate": "learning_rate_halved_at",
    "exploration_fraction": "exploration_steps",
    "exploration_decay": "exploration_steps",
}


def is_yaml(config: str) -> bool:
    """Any other name is that of a Python module or file, unless a preset or a file has it without its ``.yml``."""
    is_short = Path(f"{config}.yml").is_file() or (PRESETS / f"{config}.yml").is_file() or "-" in Path(config).name
    return config.lower().endswith((".yml", ".yaml")) or (is_short and not config.endswith(".py"))


def find_yaml(name: str) -> Path:
    """The file at this path or, if there is none, the preset of this name."""
    for folder in (Path(), PRESETS) if Path(name).name == name else (Path(),):
        for path in (folder / name, folder / f"{name}.yml"):
            if path.is_file():
                return path
    presets = ", ".join(sorted(path.name for path in PRESETS.glob("*.yml")))
    raise FileNotFoundError(f"There is no file {name}, and no preset of that name. The presets are {presets}.")


def read_entry(config: str, env_id: str | None) -> tuple[str, Entry]:
    """The name and the settings of an environment's entry, in a YAML file, a preset, a .py file or a module."""
    if is_yaml(config):
        path = find_yaml(config)
        entries = _read_yaml(path)
    elif config.endswith(".py"):
        variables: dict[str, Any] = {}
        exec(Path(config).read_bytes(), variables)
        entries = variables["hyperparams"]
    else:
        entries = import_by_name("module of settings", f"{config}:hyperparams")
    name = _choose_entry(entries, env_id)
    entry = entries.get(name)
    if isinstance(entry, yaml.MappingNode):
        _check_values(path, entry)
        entry = yaml.SafeLoader("").construct_document(entry)
    if not isinstance(entry, dict):
        raise ValueError(
            f"{config} has no settings for {env_id or 'an environment without an id'}. Add `{env_id or name}:` with "
            "`name: value` lines indented below."
        )
    return name, parse_values(entry)


def _choose_entry(names: Collection[str], env_id: str | None) -> str:
    """As Zoo chooses, except that a family may have an entry: ``MinAtar`` serves ``MinAtar/Breakout-v1``."""
    if env_id is None:
        return "default"
    is_atari = "AtariEnv" in str(getattr(gym.registry.get(env_id), "entry_point", ""))
    family = re.split("[/-]", env_id)[0]
    return next((name for name in (env_id, family) if name in names), "atari" if is_atari else "default")


def _read_yaml(path: Path) -> dict[str, yaml.Node]:
    """Each entry as a tree of nodes, in which empty values and repeated keys can still be seen."""
    if path.stat().st_size > MOST_YAML_BYTES:
        raise ValueError(f"{path} is larger than {MOST_YAML_BYTES:,} bytes, the limit for a file of settings.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        root = yaml.compose(text, yaml.SafeLoader)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML. Indent with spaces, and write `name: value`.\n{error}") from None
    if not isinstance(root, yaml.MappingNode):
        return {}
    entries = _children(path, root)
    for name, node in entries.items():
        is_setting = name.endswith("kwargs") or name in (*ZOO_KEYS, *POLICY_EXAMPLES)
        has_anchor = text.startswith("&", node.start_mark.index)  # it is there to be used in the entries
        if (is_setting or not isinstance(node, yaml.MappingNode)) and not has_anchor:
            line = next(key.start_mark.line + 1 for key, value in root.value if value is node)
            raise ValueError(f"{path}, line {line}: indent {name} under its environment's name.")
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


def merge(entry: Entry, changes: Entry) -> Entry:
    """The entry with just these changes. Unlike in Zoo, new ``env_kwargs`` and ``policy_kwargs`` add to its own."""
    for part in (entry, changes):
        if not isinstance(part.get("env_kwargs", {}), dict):
            refuse("env_kwargs", part["env_kwargs"], "`name: value` lines indented below it")
    env_kwargs = entry.get("env_kwargs", {}) | changes.get("env_kwargs", {})
    replaced = {REPLACES[name] for name in changes.keys() & REPLACES if changes[name] is not None} & entry.keys()
    merged = entry | dict.fromkeys(replaced) | changes | {"env_kwargs": env_kwargs}
    if (old := entry.get("policy_kwargs")) and (new := changes.get("policy_kwargs")):
        are_mappings = isinstance(old, dict) and isinstance(new, dict)  # or else Zoo's dict(...) text
        merged["policy_kwargs"] = old | new if are_mappings else f"{old} | {new}"
    return {name: value for name, value in merged.items() if name != "env_kwargs" or env_kwargs}


def check_entry(entry: Entry, algorithm: type, required: Collection[str]) -> None:
    """Refuse settings that would make Zoo fail with an obscure error before the algorithm can check them."""
    allowed = allowed_keys(algorithm)
    for name in entry:
        if name in ZOO_FLAGS:
            raise ValueError(
                f"Zoo takes {name} from its command line: remove it from the settings and use {ZOO_FLAGS[name]}."
            )
        if name in POLICY_EXAMPLES and name not in allowed:
            raise ValueError(f"{name} is a setting of the policy. {policy_advice(name)}")
        refuse_unknown(name, allowed, algorithm.__name__)
    for name, example in (("policy", "MlpPolicy"), ("n_timesteps", 600_000)):
        if name in required and entry.get(name) is None:
            raise ValueError(f"The settings lack {name}. Add a line such as `{name}: {example}`.")
    for name in ("n_timesteps", "n_envs", "frame_stack"):
        if entry.get(name) is not None:
            whole_number(name, entry[name], 1)
    if entry.get("normalize") and entry.get("frame_stack") and issubclass(algorithm, OffPolicyAlgorithm):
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
