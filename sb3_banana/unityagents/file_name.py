"""What ``file_name`` stands for. It is usually a path from someone else's machine, so its words count too."""

import os
import re
from pathlib import PureWindowsPath

from sb3_banana.unity.builds import SUFFIXES, THIS_SYSTEM, Build, find_build
from sb3_banana.unity.player import NoPlayerError
from sb3_banana.unityagents.exception import UnityEnvironmentException

TASKS = re.compile(r"visual[ _-]?banana|banana|reacher|crawler|tennis|soccer")


def names_camera(file_name: str) -> bool:
    """Whether the path is that of VisualBanana. The course's other tasks are refused.

    Only the end of the path counts, since a project's own folder may be called anything. But the pixel player is
    ``VisualBanana_Linux/Banana.x86_64``, so for the camera, the name before the last counts too.
    """
    tasks = TASKS.findall("/".join(PureWindowsPath(file_name.lower()).parts[-2:]))  # it knows both kinds of slash
    if tasks and "banana" not in tasks[-1]:
        raise UnityEnvironmentException(
            f"file_name={file_name!r} is the course's {tasks[-1].title()} task, but this unityagents comes from "
            "sb3-banana, and has only Banana and VisualBanana. For the other tasks, install the original unityagents "
            "0.4.0, which then takes over."
        )
    return any(task.startswith("visual") for task in tasks)


def find_player(file_name: str) -> Build | None:
    """The player at this path, or ``None`` if there is none. One that is there but cannot run is a ``PlayerError``."""
    if not file_name.strip(". "):  # the blank notebook's "...", which Windows takes for the current folder
        return None
    # As in the original, "Banana.app" finds a Banana.exe beside it on Windows.
    stem, suffix = os.path.splitext(file_name.strip())  # noqa: PTH122 (Path would rewrite the rest of the text)
    native = [stem + other for other, system in SUFFIXES.items() if system == THIS_SYSTEM and suffix in SUFFIXES]
    try:
        return find_build(next(filter(os.path.exists, native), file_name))
    except NoPlayerError:
        return None
