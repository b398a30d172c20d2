"""Reading the values of an entry as people write them: as YAML, or as Zoo's ``dict(...)`` text."""

import re
from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_banana.checks import import_by_name, refuse, switch

Entry = dict[str, Any]

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
POLICY_EXAMPLES = {
    "net_arch": "[64, 64]",
    "activation_fn": "nn.Tanh",
    "optimizer_class": "th.optim.RMSprop",
    "features_extractor_class": "my_module.MyExtractor",
}
# What Zoo offers to a text that it evaluates. Importing Zoo for these would replace Gymnasium's TimeLimit.
_ZOO_NAMES: dict[str, Any] = {"nn": th.nn, "th": th, "np": np, "gym": gym, "spaces": gym.spaces}
_ZOO_NAMES |= {"HerReplayBuffer": HerReplayBuffer, "RMSpropTFLike": RMSpropTFLike}
_TORCH_ALIASES = {"nn": "torch.nn", "th": "torch"}
# Settings that hold the arguments of another class, with those of its switches that it would not check itself.
_ARGUMENTS = {
    "policy_kwargs": ("normalize_images",),
    "replay_buffer_kwargs": ("handle_timeout_termination", "copy_info_dict"),
    "normalize": ("norm_obs", "norm_reward", "training"),
    "monitor_kwargs": ("allow_early_resets", "override_existing"),
}


def parse_values(entry: Entry) -> Entry:
    """YAML reads ``5e-4``, ``1e5``, ``None`` and ``'False'`` as text."""
    return {name: _parse_value(value) for name, value in entry.items()}


def parse_switches(value: Any) -> Any:
    """``value`` with True and False in place of those words at any depth. As text, both would count as true."""
    return _at_any_depth(lambda text: {"true": True, "false": False}.get(text.lower(), text), value)


def _parse_value(value: Any) -> Any:
    """A whole number becomes an ``int``, which serves for a float too."""
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return parse_switches(_at_any_depth(_parse_nested_text, value))


def _parse_nested_text(text: str) -> Any:
    """Nested values go to code that may care about their type, so ``"007"`` and ``"1.10"`` are left as they are."""
    if NUMBER.fullmatch(text) and "e" in text.lower():
        return _parse_value(text)
    return None if text == "None" else text


def _at_any_depth(parse: Callable[[str], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: _at_any_depth(parse, item) for key, item in value.items()}
    if type(value) is list:
        return [_at_any_depth(parse, item) for item in value]
    return parse(value) if isinstance(value, str) else value


def with_objects(entry: Entry) -> Entry:
    """A copy of ``entry`` with dictionaries in place of ``dict(...)`` texts, and classes in place of their names."""
    built = dict(entry)
    for name, switches in _ARGUMENTS.items():
        if not isinstance(entry.get(name), bool | None):
            built[name] = _arguments(name, entry[name])
            for key in built[name].keys() & switches:
                switch(f"{key} under {name}", built[name][key])
    if isinstance(text := entry.get("replay_buffer_class"), str):
        built["replay_buffer_class"] = _ZOO_NAMES.get(text) or import_by_name("replay_buffer_class", text)
    for name, item in (built.get("policy_kwargs") or {}).items():
        if name == "net_arch" and item is not None and (isinstance(item, int) or not _are_widths(item)):
            raise ValueError(f"net_arch must be a list of layer widths above 0, not {item!r}. {policy_advice(name)}")
        if name != "net_arch" and name in POLICY_EXAMPLES and not callable(item):
            built["policy_kwargs"][name] = _policy_class(name, str(item))
    return built


def policy_advice(name: str) -> str:
    return f"Write `policy_kwargs:`, and indented below it a line such as `{name}: {POLICY_EXAMPLES[name]}`."


def _arguments(name: str, value: Any) -> Entry:
    try:
        return parse_switches(dict(eval(value, dict(_ZOO_NAMES)) if isinstance(value, str) else value))
    except Exception as error:  # the text may be any Python
        if name == "policy_kwargs":
            raise ValueError(f"policy_kwargs cannot be {value!r} ({error}). {policy_advice('net_arch')}") from error
        refuse(name, value, "true, false, or " * (name == "normalize") + "`name: value` lines indented below it")


def _are_widths(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):  # actor-critic policies take dict(pi=[...], vf=[...])
        return all(map(_are_widths, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Integral) and int(value) > 0


def _policy_class(name: str, text: str) -> Any:
    start, dot, rest = text.partition(".")
    try:
        return import_by_name(name, _TORCH_ALIASES.get(start, start) + dot + rest)
    except ValueError as error:
        raise ValueError(f"{name} must name a class, not {text!r}. {policy_advice(name)}") from error
