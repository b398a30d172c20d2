"""Stand-in players: real executables, laid out like Unity builds, that speak gRPC and play the simulator."""

import json
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
LIBRARIES = {"api4": ["Assembly-CSharp.dll"], "mlagents": ["Assembly-CSharp.dll", "Unity.ML-Agents.dll"]}


def make_player(parent, kind="api4", folder="Banana_Linux", **config):
    """Write a player into ``parent / folder`` and return its executable.

    :param kind: The protocol: ``"api4"`` or ``"mlagents"``.
    :param config: ``camera=True`` for VisualBanana, ``counting=True`` for a trivial scene that starts quickly,
        ``fault=`` and ``fault_step=`` for misbehaviour, and the rest that stand_in_player.py reads.
    """
    home = Path(parent) / folder
    managed, journal = home / "Banana_Data" / "Managed", home / "Banana_Data" / "journal"
    managed.mkdir(parents=True)
    journal.mkdir()
    for library in LIBRARIES[kind]:
        (managed / library).touch()
    config |= {"kind": kind, "journal": str(journal)}
    executable = home / "Banana.x86_64"
    executable.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(ROOT)!a})\n"
        f"from tests.unity.stand_in_player import main\nmain({config!a})\n"
    )
    executable.chmod(0o755)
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
