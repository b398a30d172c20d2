"""A script that clears up after a player whose Python process could not: ``keeper.py FOLDER``.

A killed process runs no clean-up, and nor does a worker of ``multiprocessing``. But however a process ends, the system
closes its pipes. So this script reads the player's process id from a pipe, and acts when that pipe closes.
It runs without site-packages, and imports little, so that it starts in milliseconds.
"""

import contextlib
import os
import signal
import sys
import time


def kill(player: int) -> None:
    """End a player, and whatever it has started."""
    with contextlib.suppress(OSError):  # it has ended already
        if sys.platform == "win32":
            os.kill(player, signal.SIGTERM)
        else:
            os.killpg(player, signal.SIGKILL)


def keep(folder: str) -> None:
    player = sys.stdin.read()
    if player:
        kill(int(player))
        time.sleep(0.1)  # until it has gone, the player can write files, and on Windows it locks them
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    keep(sys.argv[1])
