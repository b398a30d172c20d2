"""``python -m sb3_banana.zoo.trainer PID ZOO_OPTIONS...`` runs Zoo's ``train`` for as long as process PID lives.

A sweep that is killed cannot end its trainers, and they would write into the folders of the next sweep.
And Zoo reports success after Ctrl-C, where the sweep needs an exit code that says otherwise.
"""

import os
import runpy
import signal
import sys
import time
from contextlib import suppress
from threading import Event, Thread

import psutil

_POLL_SECONDS = 0.2
INTERRUPTED = 128 + signal.SIGINT


def _end_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        sweep = psutil.Process(pid)
        while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)  # without saving, since the folder is no longer locked


def main() -> None:
    Thread(target=_end_with, args=[int(sys.argv.pop(1))], daemon=True).start()
    interrupted = Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    runpy.run_module("rl_zoo3.train", run_name="__main__", alter_sys=True)
    sys.exit(INTERRUPTED if interrupted.is_set() else 0)


if __name__ == "__main__":
    main()
