"""From the path that a user gives to the program to run, or to the reason why it cannot run."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from sb3_banana.unity.player import NoPlayerError, PlayerError

SUFFIXES = {".x86_64": "Linux", ".x86": "Linux", ".app": "macOS", ".exe": "Windows"}  # 64 bits before 32
THIS_SYSTEM = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")
WHAT_TO_GIVE = "Give the path of the player's executable, of its folder or of its .app."


@dataclass(frozen=True)
class Build:
    """An unpacked player that this system can run."""

    executable: Path
    data: Path

    @property
    def il2cpp(self) -> bool:
        return (self.data / "il2cpp_data").exists()

    def backend(self) -> str:
        """``"mlagents"`` or ``"api4"``. ML-Agents 1.x is a library, where 0.4 was compiled into the game's scripts."""
        managed = self.data / "Managed"
        if (managed / "Unity.ML-Agents.dll").exists() or self.il2cpp:
            return "mlagents"
        if (managed / "Assembly-CSharp.dll").exists():
            return "api4"
        raise PlayerError(
            f"The files in {self.data} do not show which kind of player this is. Unpack the whole download again, or "
            "pass backend='api4' for a Udacity player or backend='mlagents' for one built with ML-Agents 1.x."
        )


def find_build(given: str | os.PathLike[str]) -> Build:
    """Paths are taken literally: no character in them is a pattern."""
    path = _existing(os.fspath(given))
    if path.suffix.lower() == ".zip" and path.is_file():
        raise _still_zipped(path)
    if path.is_dir() and path.suffix != ".app":
        path = _player_in(path)
    executable = _program_in_app(path) if path.is_dir() else path
    in_app = executable.parent.name == "MacOS" and executable.parent.parent.name == "Contents"
    system = "macOS" if in_app else SUFFIXES.get(executable.suffix.lower())
    is_program = system or (THIS_SYSTEM != "Windows" and os.access(executable, os.X_OK))  # always X_OK on Windows
    if not (is_program and executable.is_file()):
        raise PlayerError(f"{executable} is not a Unity player. {WHAT_TO_GIVE}")
    if system not in (None, THIS_SYSTEM):
        raise PlayerError(f"{path} is a build for {system}, and this is {THIS_SYSTEM}. Download the {THIS_SYSTEM} one.")
    data = executable.parents[1] / "Resources" / "Data" if in_app else executable.with_name(f"{executable.stem}_Data")
    if not data.is_dir():
        raise PlayerError(f"The player's folder {data} is missing. Unpack the whole download and keep it together.")
    if not os.access(executable, os.X_OK):
        raise PlayerError(f"{executable} lacks the execute permission. Run: chmod +x {shlex.quote(str(executable))}")
    return Build(executable, data)


def _existing(text: str) -> Path:
    bare = text.strip().strip("\"'")  # Windows keeps the quotes of `set NAME="path"` in the value
    if not bare:
        raise NoPlayerError(f"The player's path is empty. {WHAT_TO_GIVE} For the simulator, give none.")
    # Unity's own clients take a name without its suffix, so people are used to that.
    for spelling in (text, bare, *(bare + suffix for suffix in SUFFIXES)):
        path = Path(os.path.expanduser(spelling))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises inside a folder that may not be read)
            return path.resolve()
    missing = Path(os.path.expanduser(bare)).absolute()  # noqa: PTH111
    for unpacked in (missing, missing.parent):
        if os.path.isfile(f"{unpacked}.zip") and not unpacked.exists():  # noqa: PTH113
            raise _still_zipped(Path(f"{unpacked}.zip"))
    raise NoPlayerError(f"There is no player at {missing}: the path does not exist. {WHAT_TO_GIVE}")


def _still_zipped(archive: Path) -> PlayerError:
    return PlayerError(f"{archive} is a zip archive. Unpack it, and give the path of the folder that comes out.")


def _player_in(folder: Path) -> Path:
    # Unzipping tools often put the archive's folder inside another of the same name.
    found = _players_in(folder) or _players_in(folder / folder.name)
    runnable = [path for path in found if SUFFIXES[path.suffix.lower()] == THIS_SYSTEM]
    if len({path.stem for path in runnable}) > 1:
        names = ", ".join(path.name for path in runnable)
        raise PlayerError(f"{folder} holds several players ({names}). Give the path of one of them.")
    if found:
        return (runnable or found)[0]
    archives = sorted(folder.glob("*.zip"))
    if archives:
        raise _still_zipped(archives[0])
    raise NoPlayerError(f"{folder} holds no Unity player (no {', '.join(SUFFIXES)} file). {WHAT_TO_GIVE}")


def _players_in(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    entries = [path for path in entries if not path.name.startswith((".", "UnityCrashHandler"))]
    return [path for suffix in SUFFIXES for path in entries if path.suffix.lower() == suffix]


def _program_in_app(app: Path) -> Path:
    """It need not have the app's name: Banana.app holds ``mac_banana``."""
    programs = sorted(path for path in app.glob("Contents/MacOS/*") if path.is_file() and path.name[0] != ".")
    if not programs:
        raise PlayerError(f"{app} has no program in Contents/MacOS. Unpack the whole download again.")
    return programs[0]
