"""Command lines to suggest to a user, which work as they stand in that user's shell."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def banana_command(*arguments: object) -> str:
    return _join(_program("sb3-banana", Path(sysconfig.get_path("scripts"))), *arguments)


def zoo_command(script: str, *arguments: object) -> str:
    python = Path(sys.executable)
    return _join(_program(python.name.removesuffix(".exe"), python.parent), "-m", f"rl_zoo3.{script}", *arguments)


def _program(name: str, folder: Path) -> str:
    """A program of this installation: its name if the PATH leads to it, as in an activated venv, or else its path."""
    found = shutil.which(name)
    if found is not None and Path(found).parent == folder:
        return name
    return str((folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder) / name)


def _join(*words: object) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])
