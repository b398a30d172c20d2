"""``python -m sb3_banana.zoo.trainer PID ZOO_OPTIONS...`` runs Zoo's ``train`` for as long as process PID lives.

A sweep that is killed cannot end its trainers, and they would write into the folders of the next sweep.
"""

import os
import runpy
import sys
import time
from contextlib import suppress
from threading import Thread

import psutil

_POLL_SECONDS = 0.2


def _end_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        sweep = psutil.Process(pid)
        while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)  # without saving, since the folder is no longer locked


if __name__ == "__main__":
    Thread(target=_end_with, args=[int(sys.argv.pop(1))], daemon=True).start()
    runpy.run_module("rl_zoo3.train", run_name="__main__", alter_sys=True)
