"""Command lines to suggest to a user. They name this very Python, so they work whatever is on the PATH."""

import os
import shlex
import subprocess
import sys


def python_command(module: str, *arguments: object) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([sys.executable, "-m", module, *map(str, arguments)])
