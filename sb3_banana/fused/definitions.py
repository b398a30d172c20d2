"""Tells whether code is still the code that the compiled twins were written for.

A library's function only has to be the library's own. A module of ours is sealed as it is imported: its source must
have a hash that is in ``definitions.json``, and each of its names must stay bound to the same object. Comments,
docstrings and formatting do not count. After changing such a module, *and its twins if they are concerned*, renew the
hashes with ``python -m sb3_banana.fused.definitions``.
"""

import ast
import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, wraps
from importlib import import_module
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any, TypeVar, cast

from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import CombinedExtractor
from torch.nn import Module

from sb3_banana.fused.layout import is_chain

HASH_FILE = Path(__file__).with_suffix(".json")
HASHES = dict(re.findall(r'"(.+)": "(.+)"', HASH_FILE.read_text(encoding="utf-8")))  # a merge conflict does no harm
LIBRARIES = ("stable_baselines3.", "torch.")
SEALS: dict[Any, "Seal"] = {}  # for each sealed module, and for each class that it defines

Method = TypeVar("Method", bound=Callable[..., Any])


class Edited(str):
    """A reason for the torch path that lies in changed code, which the user may not expect to cost speed."""


def twinned(method: Method) -> Method:
    """Let a compiled twin run in place of ``method`` while neither it nor anything that it calls has been changed."""

    is_acting = method.__name__ == "_greedy_actions"  # for which the rollout loop refreshes, and only once

    @wraps(method)
    def twin_or_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        engine = self._engine
        if not is_acting:
            engine.refresh()
        twin = engine.compiled and engine.compiled.twins.get(method)
        return method(self, *args, **kwargs) if twin is None else twin(*args, **kwargs)

    return cast(Method, twin_or_method)


class Seal:
    """A module as it is now. ``unbound`` are the classes that it is still making."""

    def __init__(self, module: Any, *unbound: type) -> None:
        self.module, self.source = module, b""
        with suppress(AttributeError, OSError):  # a notebook has no file
            self.source = Path(module.__file__).read_bytes()
        classes = [x for x in vars(module).values() if isinstance(x, type) and x.__module__ == module.__name__]
        self.names = {
            holder: {name: value for name, value in vars(holder).items() if not name.startswith("__")}
            for holder in (module, *classes, *unbound)
        }
        SEALS.update(dict.fromkeys(self.names, self))

    @cached_property
    def digest(self) -> str:
        """With the constants, and which functions are in their place, since a patch may come before the seal."""
        values = [pair for names in self.names.values() for pair in names.items()]
        constants = [pair for pair in values if type(pair[1]) in (int, float, str)]
        functions = [name for name, value in values if _home(value).startswith((self.module.__name__, *LIBRARIES))]
        outline = []
        with suppress(SyntaxError, ValueError):  # the file holds byte code
            outline = _outline(ast.parse(self.source))
        return hashlib.sha256(repr([outline, sorted(constants), sorted(functions)]).encode()).hexdigest()[:16]

    def alteration(self) -> str | None:
        if self.digest not in HASHES.values():  # under any name, so that a copy of the file keeps its twins
            return Edited(f"{self.module.__name__} has been edited")
        patched = (name for name, value in self.names[self.module].items() if vars(self.module).get(name) is not value)
        return next((Edited(f"{self.module.__name__}.{name} has been patched") for name in patched), None)


def holders(owner: Any, name: str) -> list[Any]:
    """Where ``owner.name`` is defined: in the owner itself, and in its classes, which ``super()`` can reach."""
    classes = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    return [holder for holder in classes if name in vars(holder) and holder is not Module]  # it only has stubs


def alteration(owner: Any, name: str) -> str | None:
    """How the function ``owner.name`` differs from the one that the twins know, if it does."""
    has_fixed_twin = isinstance(owner, BaseModel | CombinedExtractor) or type(owner) in SEALS or name in vars(owner)
    if name == "forward" and not has_fixed_twin and is_chain(type(owner).forward, owner):
        return None  # layout.py reads what it does
    return next(filter(None, (_alteration_in(holder, name) for holder in holders(owner, name))), None)


def _alteration_in(holder: Any, name: str) -> str | None:
    function, holder_name = vars(holder)[name], getattr(holder, "__name__", type(holder).__name__)
    patched = Edited(f"{holder_name}.{name} has been patched")
    if isinstance(holder, type) and holder in SEALS:
        return SEALS[holder].alteration() if function is SEALS[holder].names[holder].get(name) else patched
    function = getattr(function, "__func__", function)  # a static method
    is_librarys = _home(function).startswith(LIBRARIES) or isinstance(function, BuiltinFunctionType)
    if is_librarys and function.__name__ == name:
        return None
    is_in_library = f"{getattr(holder, '__module__', holder_name)}.".startswith(LIBRARIES)
    return patched if is_in_library else f"{holder_name} has its own {name}"


def _home(function: Any) -> str:
    """The module in which a function was written. Unlike ``__module__``, its globals survive ``functools.wraps``."""
    return getattr(function, "__globals__", {}).get("__name__", "")


def _outline(node: Any) -> Any:
    """A syntax tree as nested lists. Unlike ``ast.dump``, it leaves out the empty fields that Python versions add."""
    if isinstance(node, ast.AST):
        fields = [[name, _outline(value)] for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    if not isinstance(node, list):
        return node
    return [_outline(x) for x in node if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))]


def current_hashes() -> dict[str, str]:
    import_module("sb3_banana.rainbow")  # which has all our modules sealed
    return dict(sorted((seal.module.__name__, seal.digest) for seal in SEALS.values()))


if __name__ == "__main__":
    hashes = import_module("sb3_banana.fused.definitions").current_hashes()  # the seals are not in __main__
    HASH_FILE.write_text(json.dumps(hashes, indent=2) + "\n", encoding="utf-8")
