"""Stopping on Ctrl-C, SIGTERM or a closed terminal, without letting a second signal cut the saving short."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

# Windows has no SIGHUP, and only Windows has SIGBREAK.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# A closing terminal or an impatient person can send several signals at once, without meaning to lose the run.
SECONDS_BEFORE_FORCING = 2.0
WORKER_EXIT_SECONDS = 10


class StopSignals:
    """Holds stop signals back until its ``with`` block ends, and then acts on the first one.

    That is a ``KeyboardInterrupt`` for Ctrl-C, and a ``SystemExit`` for the others. A third signal ends the process
    at once, unless it comes within ``SECONDS_BEFORE_FORCING`` of the first.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._first_time = 0.0
        self._interruptible = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():  # only that thread may handle signals
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # nohup ignores SIGHUP on purpose
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received and not isinstance(error, Exception):  # a failure to save must be seen
            if self.received[0] == signal.SIGINT and self._previous[signal.SIGINT] is not signal.default_int_handler:
                signal.raise_signal(signal.SIGINT)  # the program has a handler of its own
            raise error or self._as_exception()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let the first signal interrupt this block.

        Python drops an exception that is raised in a destructor or in a callback from C, as happens while Numba
        compiles. A long loop should therefore also look at ``received``.
        """
        self._interruptible = True
        try:
            yield
        except Exception:
            if not self.received:
                raise
            raise self._as_exception() from None  # the error is the signal's doing: it also ends subprocesses
        finally:
            self._interruptible = False

    def _as_exception(self) -> BaseException:
        return KeyboardInterrupt() if self.received[0] == signal.SIGINT else SystemExit(128 + self.received[0])

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received.append(number)
        if len(self.received) == 1:
            self._first_time = time.monotonic()
            if self._interruptible:
                raise self._as_exception()
        elif len(self.received) > 2 and time.monotonic() - self._first_time >= SECONDS_BEFORE_FORCING:
            os._exit(128 + number)
        else:
            with suppress(OSError):  # the terminal may be gone
                os.write(2, b"\nStill stopping. If that hangs, press Ctrl-C again to quit without saving.\n")


def close_without_hanging(env: VecEnv) -> None:
    """``SubprocVecEnv.close`` waits for ever for the answers to a step that an error or a signal has cut short."""
    workers = env.unwrapped
    if isinstance(workers, SubprocVecEnv) and not workers.closed:
        for remote in workers.remotes:
            with suppress(OSError):  # that worker is dead
                remote.send(("close", None))
        for process in workers.processes:
            process.join(WORKER_EXIT_SECONDS)
            process.kill()
        workers.closed = True
    env.close()
