"""How this package compiles with Numba: cached on disk, and with a word to the user when a run has to wait.

Numba's own cache notices an edit only in a function's own file, although callees and constants from other files are
compiled in. It also raises when one of its files is damaged or cannot be written. ``_Cache`` mends both.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, serialize

from sb3_banana.files import atomic_write

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile ``function`` on its first call. Division by zero gives inf or NaN, as in NumPy."""
    dispatcher: Any = numba.njit(function, error_model="numpy")
    with suppress(RuntimeError):  # neither the install nor the user's cache folder can be written to
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Cache(caching.FunctionCache):
    """Numba's cache of one function, in Numba's choice of folder, with files of our own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = hashlib.sha256(numba.__version__.encode() + _sources(function)).digest()
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _notify(f"compiled code cannot be saved in {self.cache_path}, so later runs compile too. Is the disk full?")


class _Files:
    """A file for each signature. It vouches for its own content, so that no index can get out of step with it."""

    def __init__(self, stem: Path, stamp: bytes) -> None:
        self.stem, self.stamp = stem, stamp

    def load(self, key: tuple[Any, ...]) -> Any:
        """The saved code, or ``None`` to have it compiled."""
        with suppress(OSError, zlib.error):  # zlib's checksum finds any damage
            content = zlib.decompress(self._path(key).read_bytes())
            if content.startswith(self.stamp):
                saved_key, code = pickle.loads(content.removeprefix(self.stamp))
                return code if saved_key == key else None

    def save(self, key: tuple[Any, ...], code: Any) -> None:
        with atomic_write(self._path(key)) as file:
            file.write(zlib.compress(self.stamp + serialize.dumps((key, code)), level=1))

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature_and_processor = repr(key[:2]).encode()
        return Path(f"{self.stem}.{zlib.crc32(signature_and_processor):08x}.nbz")


def _sources(function: Callable[..., Any]) -> bytes:
    """The function's file, and every file of its package that this imports, directly or through others."""
    file = Path(inspect.getfile(function))
    root = file.parents[function.__module__.count(".")]
    found = [file]
    for path in found:  # the list grows on the way
        found += [imported for imported in _read(root, path)[1] if imported not in found]
    return b"".join(_read(root, path)[0] for path in found)


@functools.cache
def _read(root: Path, file: Path) -> tuple[bytes, list[Path]]:
    """A file's content when this process first needed it, and the files of its package that it imports at its top."""
    source, package = file.read_bytes(), file.relative_to(root).parent.parts
    names = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(package))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    own = [name.replace(".", "/") for name in names if tuple(name.split(".")[:1]) == package[:1]]
    paths = {root / (name + ending) for name in own for ending in (".py", "/__init__.py")}
    return source, sorted(filter(Path.is_file, paths))


class _CompileNotice(event.Listener):
    """Numba sends its compile event only after a miss in the cache."""

    def on_start(self, compilation: event.Event) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith("sb3_banana."):
            _notify("compiling for this machine. Later runs reuse the result.")

    def on_end(self, compilation: event.Event) -> None:
        pass


@functools.cache  # each message once
def _notify(message: str) -> None:
    print(f"sb3-banana: {message}", file=sys.stderr, flush=True)


event.register("numba:compile", _CompileNotice())
