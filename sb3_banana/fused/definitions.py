"""Tells whether a function is still the one that its compiled twin was written for.

A library's function only has to be the library's own. For ours, ``definitions.json`` holds a hash of the syntax tree,
so comments, formatting and line endings do not count. After changing a function *and its twin*, renew the hashes with
``python -m sb3_banana.fused.definitions``. For a new function, first add a line to that file.
"""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from pkgutil import resolve_name
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, TypeVar, cast

from torch.nn import Module

from sb3_banana.fused.layout import is_chain

HASH_FILE = Path(__file__).with_suffix(".json")
HASHES: dict[str, str] = json.loads(HASH_FILE.read_bytes())
LIBRARIES = ("stable_baselines3.", "torch.")

Method = TypeVar("Method", bound=Callable[..., Any])


class Edited(str):
    """A reason for the torch path that lies in changed code, which the user may not expect to cost speed."""


def twinned(method: Method) -> Method:
    """Let a compiled twin run in place of ``method`` while neither it nor anything that it calls has been changed."""

    @wraps(method)
    def twin_or_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        twin = self._engine.twin_of(method)
        return method(self, *args, **kwargs) if twin is None else twin(*args, **kwargs)

    return cast(Method, twin_or_method)


def holders(owner: Any, name: str) -> list[Any]:
    """Where ``owner.name`` is defined: in the owner itself, and in its classes, which ``super()`` can reach."""
    classes = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    return [holder for holder in classes if name in vars(holder) and holder is not Module]  # it only has stubs


def alteration(owner: Any, name: str) -> str | None:
    """How the function ``owner.name`` differs from the one that the twins know, if it does."""
    if name == "forward" and name not in vars(owner) and is_chain(type(owner).forward, owner):
        return None  # layout.py reads what it does
    return next(filter(None, (_alteration_in(holder, name) for holder in holders(owner, name))), None)


def _alteration_in(holder: Any, name: str) -> str | None:
    function = vars(holder)[name]
    function = getattr(function, "__func__", function)  # a static method
    while getattr(function, "__globals__", {}).get("__name__") == __name__:  # the wrapper of @twinned
        function = function.__wrapped__
    # Unlike __module__, a function's globals survive functools.wraps.
    home = getattr(function, "__globals__", {}).get("__name__", "")
    qualified = getattr(function, "__qualname__", "")
    is_in_its_place = getattr(function, "__name__", "") == name
    if is_in_its_place and (home.startswith(LIBRARIES) or isinstance(function, BuiltinFunctionType)):
        return None
    holder_name = getattr(holder, "__name__", type(holder).__name__)
    if f"{home}:{qualified}" in HASHES and qualified in (name, f"{holder_name}.{name}"):
        if (digest := _hash(function.__code__)) == HASHES[f"{home}:{qualified}"]:
            return None
        return Edited(f"{qualified} in {home} has been edited" if digest else f"{home} has no source")
    holders_home = holder_name if isinstance(holder, ModuleType) else holder.__module__
    if holders_home.startswith(("sb3_banana.", *LIBRARIES)) and (home != holders_home or not is_in_its_place):
        return Edited(f"{holder_name}.{name} has been patched")
    return f"{holder_name} has its own {name}"


@cache
def _hash(code: CodeType) -> str | None:
    try:
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        body = tree.body[1:] if ast.get_docstring(tree) else tree.body
    except (OSError, SyntaxError, TypeError):  # there is no source file, or it has changed since the import
        return None
    return hashlib.sha256(repr(_outline([tree.decorator_list, tree.args, body])).encode()).hexdigest()[:16]


def _outline(node: Any) -> Any:
    """A syntax tree as nested lists. Unlike ``ast.dump``, it leaves out the empty fields that Python versions add."""
    if isinstance(node, ast.AST):
        fields = [[name, _outline(value)] for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return list(map(_outline, node)) if isinstance(node, list) else node


def current_hashes() -> dict[str, str | None]:
    return {key: _hash(inspect.unwrap(resolve_name(key)).__code__) for key in sorted(HASHES)}


if __name__ == "__main__":
    HASH_FILE.write_text(json.dumps(current_hashes(), indent=2) + "\n", encoding="utf-8")
