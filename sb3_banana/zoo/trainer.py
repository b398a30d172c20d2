"""``python -m sb3_banana.zoo.trainer PID STOP_FILE ZOO_OPTIONS...`` runs Zoo's ``train`` for the sweep with that PID.

The run saves and ends once STOP_FILE exists. A sweep that is killed cannot end its trainers, and they would write
into the folders of the next sweep. And Zoo reports success after Ctrl-C, where the sweep needs to hear otherwise.
"""

import os
import runpy
import signal
import sys
import time
from _thread import interrupt_main
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

import psutil

_POLL_SECONDS = 0.2
INTERRUPTED = 128 + signal.SIGINT


def _follow_sweep(pid: int, stop_file: Path) -> None:
    with suppress(psutil.NoSuchProcess):
        sweep = psutil.Process(pid)
        while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
            with suppress(OSError):
                stop_file.unlink()
                # As Ctrl-C does. A real signal also ends a wait for a player, but on Windows it would kill.
                interrupt_main() if os.name == "nt" else os.kill(os.getpid(), signal.SIGINT)
    os._exit(1)  # without saving, since the folder is no longer locked


def main() -> None:
    interrupted = Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    Thread(target=_follow_sweep, args=[int(sys.argv.pop(1)), Path(sys.argv.pop(1))], daemon=True).start()
    runpy.run_module("rl_zoo3.train", run_name="__main__", alter_sys=True)
    sys.exit(INTERRUPTED if interrupted.is_set() else 0)


if __name__ == "__main__":
    main()
