"""A player's process: it gets a working folder and a log of its own, and never outlives Python."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from sb3_banana.unity import keeper
from sb3_banana.unity.player import Launch, PlayerError

ENGINE_LOG, CONSOLE_LOG, AGENTS_LOG = "player.log", "console.log", "unity-environment.log"
LOG_TAIL_BYTES, LOG_TAIL_LINES = 2000, 12
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")  # gRPC would dial even localhost through them

# Ctrl-C at the terminal is for Python alone, which may want to save a model before the player goes.
_DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

_lifelines: weakref.WeakSet[Any] = weakref.WeakSet()


def _drop_lifelines() -> None:
    """A forked child's copy of a keeper's pipe would keep the player alive after its owner's death."""
    for pipe in _lifelines:
        pipe.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_lifelines)


class PlayerProcess:
    """Starts a player that will dial ``port``."""

    def __init__(self, launch: Launch, port: int) -> None:
        _check_display(launch)
        self.folder = Path(tempfile.mkdtemp(prefix="sb3-banana-player-"))
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._start(launch, port, cleanup)
            self._cleanup = cleanup.pop_all()

    def _start(self, launch: Launch, port: int, cleanup: contextlib.ExitStack) -> None:
        keeping = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **_DETACHED,
        )
        cleanup.enter_context(keeping)
        cleanup.callback(keeping.kill)
        lifeline = keeping.stdin
        assert lifeline is not None
        _lifelines.add(lifeline)
        # Each kind of player reads one of the port flags. Given only the other, an API-4 player dials a fixed port.
        arguments = ["--port", str(port), "--mlagents-port", str(port), "-logFile", str(self.folder / ENGINE_LOG)]
        if not launch.graphics:
            arguments = ["-nographics", "-batchmode", *arguments]
        with (self.folder / CONSOLE_LOG).open("wb") as console:
            try:
                self._player = subprocess.Popen(
                    [launch.executable, *arguments],
                    cwd=self.folder,
                    env={name: value for name, value in os.environ.items() if name.lower() not in PROXY_VARIABLES},
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=subprocess.STDOUT,
                    **_DETACHED,
                )
            except OSError as error:
                raise PlayerError(
                    f"The system cannot run {launch.executable}: {error.strerror}. Check that the download is whole "
                    "and is for this processor: Apple silicon needs Rosetta, and a .x86 file needs 32-bit libraries."
                ) from error
        cleanup.callback(self._player.wait)
        cleanup.callback(keeper.kill, self._player.pid)
        lifeline.write(str(self._player.pid).encode())

    def ending(self) -> str | None:
        """How the player ended, in words, or ``None`` while it runs."""
        code = self._player.poll()
        if code is None:
            return None
        if -code in signal.valid_signals():
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def log_tail(self) -> str:
        lines = []
        for name in (AGENTS_LOG, ENGINE_LOG, CONSOLE_LOG):
            with contextlib.suppress(OSError), (self.folder / name).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
                text = log.read(LOG_TAIL_BYTES).decode(errors="replace")
                lines += [line for line in text.splitlines() if line.strip()][-LOG_TAIL_LINES:]
        return "\n".join(f"    {line}" for line in lines)

    def stop(self, grace: float) -> None:
        """Allow the player ``grace`` seconds to leave by itself, then kill it and remove its folder."""
        with self._cleanup, contextlib.suppress(subprocess.TimeoutExpired):
            self._player.wait(grace)


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY"))


def can_show_window(executable: Path) -> bool:
    return _has_display() and not executable.parent.name.endswith("_NoVis")


def _check_display(launch: Launch) -> None:
    if launch.camera and not _has_display():
        raise PlayerError(
            "The player needs a display to draw its camera, and DISPLAY is not set. Start a virtual one by putting "
            "`xvfb-run -a -s '-screen 0 640x480x24'` before your command, or use the simulator, which needs none."
        )
    if launch.watch and not can_show_window(launch.executable):
        reason = "the NoVis build has none" if _has_display() else "DISPLAY is not set"
        raise PlayerError(
            f"render_mode='human' shows the player's window, but {reason}. "
            "Use render_mode='rgb_array' or none (--no-render for Zoo's enjoy)."
        )
