"""Reading ``policy_kwargs`` as people write it: as YAML that names classes, or as Zoo's ``dict(...)`` text."""

from numbers import Integral
from pkgutil import resolve_name
from typing import Any

POLICY_EXAMPLES = {
    "net_arch": "[64, 64]",
    "activation_fn": "nn.Tanh",
    "optimizer_class": "th.optim.RMSprop",
    "features_extractor_class": "my_module.MyExtractor",
}
_TORCH_ALIASES = {"nn": "torch.nn", "th": "torch"}


def policy_advice(name: str) -> str:
    return f"Write `policy_kwargs:`, and indented below it a line such as `{name}: {POLICY_EXAMPLES[name]}`."


def parse_policy_kwargs(value: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """The arguments for the policy, with classes in place of their names.

    :param namespace: The names that Zoo offers to a ``dict(...)`` text.
    """
    try:
        kwargs = dict(eval(value, dict(namespace)) if isinstance(value, str) else value)
    except Exception as error:  # the text may be any Python
        raise ValueError(f"policy_kwargs cannot be {value!r} ({error}). {policy_advice('net_arch')}") from error
    for name, item in kwargs.items():
        if name == "net_arch" and not _is_net_arch(item):
            raise ValueError(f"net_arch must be a list of layer widths above 0, not {item!r}. {policy_advice(name)}")
        if name != "net_arch" and name in POLICY_EXAMPLES and not callable(item):
            kwargs[name] = _find_class(name, str(item))
    return kwargs


def _is_net_arch(value: Any) -> bool:
    if isinstance(value, dict):  # actor-critic policies take dict(pi=[...], vf=[...])
        return all(map(_is_net_arch, value.values()))
    if isinstance(value, list | tuple):
        return all(_is_net_arch(item) if isinstance(item, dict) else _is_width(item) for item in value)
    return value is None


def _is_width(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _find_class(name: str, text: str) -> Any:
    start, dot, rest = text.partition(".")
    try:
        return resolve_name(_TORCH_ALIASES.get(start, start) + dot + rest)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{name} must name a class, not {text!r} ({error}). {policy_advice(name)}") from error
