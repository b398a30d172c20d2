"""How this package compiles with Numba: cached on disk, and with a word to the user when a run has to wait.

Numba's own cache notices an edit only in a function's own file, although callees and constants from other files are
compiled in. It also raises when one of its files is damaged or cannot be written. ``_Cache`` mends both.
"""

import functools
import hashlib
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
# Compiled code may use the functions and constants of its own folder, and an edit there renews it. Code in these
# folders may also use each other's.
SHARED_FOLDERS = [Path(__file__).parent / name for name in ("sim", "envs")]


def compiled(function: Function, sums_in_any_order: bool = False) -> Function:
    """Compile ``function`` on its first call. Division by zero gives inf or NaN, as in NumPy.

    :param sums_in_any_order: Lets a sum use vector instructions, which round differently on each kind of processor.
    """
    dispatcher: Any = numba.njit(function, error_model="numpy", fastmath={"reassoc"} if sums_in_any_order else False)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder can be written to
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Cache(caching.FunctionCache):
    """Numba's cache of one function, in Numba's choice of folder, with files of our own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        sources = b"".join(map(_sources, usable_folders(Path(inspect.getfile(function)))))
        stamp = hashlib.sha256(numba.__version__.encode() + sources).digest()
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


def usable_folders(file: Path) -> list[Path]:
    return [file.parent, *(SHARED_FOLDERS if set(file.parents) & set(SHARED_FOLDERS) else [])]


@functools.cache
def _sources(folder: Path) -> bytes:
    """A folder's source files, as they were when this process first needed them."""
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))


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
