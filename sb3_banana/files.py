"""Writing a file so that a kill or a full disk leaves the previous one whole."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path

_RETRIES = 20 if os.name == "nt" else 0


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    """Yield a binary file that takes the place of ``path`` only once it is complete. Missing folders are made."""
    target = Path(path).resolve()  # write through a link, as open() would
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with target.open("wb") as file:
            yield file
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        _replace(partial, target)
    except OSError as error:
        about_another_file = error.filename is not None and str(error.filename) not in (str(partial), str(target))
        if error.errno is None or about_another_file or isinstance(error, ConnectionError):
            raise  # making the content failed, not writing it
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner or a reader has for a moment."""
    for _ in range(_RETRIES):
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(0.1)
    partial.replace(target)
