"""Stand-in players: real executables, laid out like Unity builds, that speak gRPC and play the simulator."""

import io
import json
import sys
import time
import zipfile
from importlib import resources
from pathlib import Path

import psutil
import pytest

from tests.systems import WINDOWS

ROOT = Path(__file__).parents[2]
KILLED = "exited with code 15" if WINDOWS else "was ended by signal 9"  # what the error says after psutil's kill()
LIBRARIES = {"api4": ["Assembly-CSharp.dll"], "mlagents": ["Assembly-CSharp.dll", "Unity.ML-Agents.dll"]}


def make_player(parent, kind="api4", folder="Banana_Linux", **config):
    """Write a player into ``parent / folder`` and return its executable.

    :param kind: The protocol: ``"api4"`` or ``"mlagents"``.
    :param config: ``camera=True`` for VisualBanana, ``counting=True`` for a trivial scene that starts quickly,
        ``fault=`` and ``fault_step=`` for misbehaviour, and the rest that stand_in_player.py reads.
    """
    if sys.platform == "darwin":
        pytest.skip("there is no stand-in in the form of a macOS app")
    home = Path(parent) / folder
    managed, journal = home / "Banana_Data" / "Managed", home / "Banana_Data" / "journal"
    managed.mkdir(parents=True)
    journal.mkdir()
    for library in LIBRARIES[kind]:
        (managed / library).touch()
    config |= {"kind": kind, "journal": str(journal)}
    script = f"import sys\nsys.path.insert(0, {str(ROOT)!a})\n"
    script += f"from tests.unity.stand_in_player import main\nmain({config!a})\n"
    return _write_exe(home / "Banana.exe", script) if WINDOWS else _write_script(home / "Banana.x86_64", script)


def _write_script(executable, script):
    executable.write_text(f"#!{sys.executable}\n{script}", encoding="utf-8")
    executable.chmod(0o755)
    return executable


def _write_exe(executable, script):
    """As pip makes a command on Windows: a launcher, the path of Python, and a zip of the script."""
    launcher, archive = (resources.files("distlib") / "t64.exe").read_bytes(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("__main__.py", script)
    executable.write_bytes(launcher + f'#!"{sys.executable}"\n'.encode() + archive.getvalue())
    return executable


def launches(executable):
    """What each run of this player has noted about itself so far, oldest first."""
    runs = []
    for journal in (executable.parent / "Banana_Data" / "journal").iterdir():
        whole_lines = journal.read_text().split("\n")[:-1]
        runs.append({key: value for line in whole_lines for key, value in json.loads(line).items()})
    return sorted((run for run in runs if "started" in run), key=lambda run: run["started"])


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def leftovers(executable):
    """The runs of this player whose process or working folder still exists."""
    return [run for run in launches(executable) if is_running(run["pid"]) or Path(run["folder"]).exists()]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
