"""Tells whether a function is still the one that its compiled twin was written for.

``definitions.json`` holds a hash of each such function's syntax tree, so comments, formatting and line endings do not
count. After changing a function *and its twin*, renew the hashes with ``python -m sb3_banana.fused.definitions``.
If it calls a new function, first add a line for that one to the file.
"""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from pkgutil import resolve_name
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

HASH_FILE = Path(__file__).with_suffix(".json")
HASHES: dict[str, str] = json.loads(HASH_FILE.read_bytes())
CHECKED_PACKAGES = ("sb3_banana.", "stable_baselines3.")
# Their code differs from release to release, so it is enough that a function is the library's own.
TRUSTED_PACKAGES = ("torch", "numpy", "copy")

Lookup = tuple[Any, str]  # an object, and the name of one of its attributes
Method = TypeVar("Method", bound=Callable[..., Any])


class Edited(str):
    """A reason for the torch path that lies in changed code, which the user may not expect to cost speed."""


def twinned(method: Method) -> Method:
    """Let a compiled twin run in place of ``method`` while neither it nor anything that it calls has been changed."""

    @wraps(method)
    def twin_or_method(model: Any, *args: Any, **kwargs: Any) -> Any:
        engine = model._checked_engine()
        twin = None if engine is None else engine.twins.get(method)
        return method(model, *args, **kwargs) if twin is None else twin(*args, **kwargs)

    return cast(Method, twin_or_method)


def changes(owner: Any, name: str, visited: list[Lookup], callers: tuple[str, ...] = ()) -> Iterator[str]:
    """How the function ``owner.name``, and the plain functions that it calls, differ from what the twins know.

    :param visited: Collects every attribute that was looked at, so that a later patch of one can be noticed.
    :param callers: The functions that led here. Some of SB3's are recursive.
    """
    visited.append((owner, name))
    found = getattr(owner, name)
    function = getattr(found, "__func__", found)
    if getattr(function, "__globals__", {}).get("__name__") in (__name__, "contextlib"):  # a decorator's wrapper
        function = function.__wrapped__
    # Unlike __module__, a function's globals survive functools.wraps.
    module = function.__globals__.get("__name__", "") if isinstance(function, FunctionType) else ""
    key = f"{module}:{getattr(function, '__qualname__', '')}"
    is_trusted = isinstance(function, BuiltinFunctionType) or module.partition(".")[0] in TRUSTED_PACKAGES
    is_in_its_place = getattr(function, "__name__", None) == name
    if key in callers or (is_trusted and is_in_its_place):
        return
    if key not in HASHES or not is_in_its_place:
        yield _replacement(owner, name, module)
        return
    digest, names = _read(function.__code__)
    if digest != HASHES[key]:
        yield Edited(f"{function.__qualname__} in {module} has been edited" if digest else f"{module} has no source")
        return
    for lookup in _callees(function, names, getattr(found, "__self__", None)):
        yield from changes(*lookup, visited, (*callers, key))


def _replacement(owner: Any, name: str, module: str) -> str:
    """Says whose function has taken the place of a known one: a subclass's, or one patched in from outside."""
    if isinstance(owner, ModuleType):
        return Edited(f"{owner.__name__}.{name} has been patched")
    if isinstance(owner, super):
        classes = owner.__self_class__.__mro__  # type: ignore[attr-defined]
        classes = classes[classes.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
    else:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    holder = next(cls for cls in classes if name in vars(cls))
    if holder.__module__ == module or not holder.__module__.startswith((*CHECKED_PACKAGES, "torch.")):
        return f"{holder.__name__} has its own {name}"
    return Edited(f"{holder.__name__}.{name} has been patched")


def _callees(function: FunctionType, names: list[str], instance: Any) -> Iterator[Lookup]:
    """Where ``function`` finds the functions that it calls: in its module, in modules that it names, and in super()."""
    home = inspect.getmodule(function)
    modules = [home, *(value for value in map(function.__globals__.get, names) if isinstance(value, ModuleType))]
    for module in modules:
        if module is not None and module.__name__.startswith((*CHECKED_PACKAGES, "torch.nn.functional")):
            yield from ((module, name) for name in names if _is_function(vars(module).get(name)))
    if "super" in names and instance is not None:
        yield super(inspect.getclosurevars(function).nonlocals["__class__"], instance), function.__name__


def _is_function(value: Any) -> bool:
    """Anything that can be called, since a patch may be a ``partial`` or a mock, except for classes and annotations."""
    return callable(value) and not isinstance(value, type) and type(value).__module__ != "typing"


@cache
def _read(code: CodeType) -> tuple[str | None, list[str]]:
    """The hash of a function's source, and the names in its body."""
    try:
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        body = tree.body[1:] if ast.get_docstring(tree) else tree.body
    except (OSError, SyntaxError, TypeError):  # there is no source file, or it has changed since the import
        return None, []
    nodes = [node for statement in body for node in ast.walk(statement)]
    names = sorted({getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes})
    return hashlib.sha256(repr(_outline([tree.decorator_list, tree.args, body])).encode()).hexdigest()[:16], names


def _outline(node: Any) -> Any:
    """A syntax tree as nested lists. Unlike ``ast.dump``, it leaves out the empty fields that Python versions add."""
    if isinstance(node, ast.AST):
        fields = [[name, _outline(value)] for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return list(map(_outline, node)) if isinstance(node, list) else node


def current_hashes() -> dict[str, str | None]:
    return {key: _read(inspect.unwrap(resolve_name(key)).__code__)[0] for key in sorted(HASHES)}


if __name__ == "__main__":
    HASH_FILE.write_text(json.dumps(current_hashes(), indent=2) + "\n", encoding="utf-8")
