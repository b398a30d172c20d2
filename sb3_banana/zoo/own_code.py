"""Noticing that the user's own code, such as an ``algorithm_class`` or a wrapper, was edited between two runs."""

import ast
import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# These may be installed from a clone, and an upgrade of them must not end a sweep.
_LIBRARIES = {"sb3_banana", "sb3_banana_hook", "rl_zoo3", "stable_baselines3", "sb3_contrib", "gymnasium", "torch"}


def fingerprint_own_code() -> dict[str, str]:
    """A digest of each imported file that belongs to no library, by its path below the folder it was found in."""
    digests, libraries = {}, _LIBRARIES | sys.stdlib_module_names
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_library = name.partition(".")[0] in libraries or "-packages" in file
        if file.endswith(".py") and not is_library and not name.startswith("__") and Path(file).is_file():
            depth = name.count(".") + 1 + file.endswith("__init__.py")
            digests["/".join(Path(file).parts[-depth:])] = _digest(Path(file).read_bytes())
    return digests


def edited_files(digests: dict[str, str]) -> list[str]:
    """Those of the files that a new run would import with other code in them."""
    edited = []
    for name, digest in digests.items():
        path = next((path for folder in (".", *sys.path) if (path := Path(folder, name)).is_file()), None)
        if path is not None and _digest(path.read_bytes()) != digest:
            edited.append(name)
    return edited


@cache
def _digest(source: bytes) -> str:
    """Comments and spacing do not count."""
    with suppress(SyntaxError):
        source = ast.unparse(ast.parse(source)).encode()
    return hashlib.sha256(source).hexdigest()[:16]
