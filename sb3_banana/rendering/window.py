"""A window that shows frames at a steady rate, and the keys pressed in it."""

import os
import sys
import time
from typing import ClassVar

import numpy as np

from sb3_banana.sim.scene import STEP_SECONDS

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or SDL would take SIGTERM for a click on the close button

import pygame

_SIGNS_OF_A_DISPLAY = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")


class NoDisplayError(OSError):
    def __init__(self) -> None:
        super().__init__(
            "There is no display to open a window on. Record a video instead (sb3-banana watch MODEL -o episode.mp4, "
            "or render_mode='rgb_array'), or give RL Zoo's enjoy the option --no-render."
        )


def require_display() -> None:
    if sys.platform == "linux" and not any(map(os.environ.get, _SIGNS_OF_A_DISPLAY)):
        raise NoDisplayError  # before SDL looks for one, and prints errors of its own
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoDisplayError from error
    # Without a screen SDL falls back on a driver that shows nothing, which is right only for those who asked for it.
    if pygame.display.get_driver() in ("offscreen", "dummy") and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise NoDisplayError
    if not hasattr(pygame, "Window"):
        raise OSError(
            "A window needs pygame-ce, but the package pygame was installed over it. Run `pip uninstall -y pygame "
            "pygame-ce`, and then `pip install pygame-ce`. Programs that need pygame work with pygame-ce too."
        )


class Window:
    """Opens with its first frame. The close button and Escape close it for good.

    :param frame_seconds: The least time from one frame to the next.
    """

    _open: ClassVar[dict[int, "Window"]] = {}  # a process has one queue of events for all its windows

    def __init__(self, title: str = "Banana", frame_seconds: float = STEP_SECONDS) -> None:
        require_display()
        self.title = title
        self.frame_seconds = frame_seconds
        self.closed = False
        self.held: list[str] = []  # names of the keys that are down, the latest last
        self._pressed: list[str] = []
        self._window: pygame.Window | None = None
        self._due = 0.0

    def show(self, frame: np.ndarray) -> None:
        """Wait until a frame is due, then show this one. The caller's time since the last counts toward the wait."""
        if self.closed:
            return
        image = pygame.image.frombuffer(frame.tobytes(), frame.shape[1::-1], "RGB")
        if self._window is None:
            self._window = pygame.Window(self.title, image.size, resizable=True)
            self._open[self._window.id] = self
        now = time.monotonic()
        time.sleep(max(0.0, self._due - now))
        self._due = max(self._due, now) + self.frame_seconds
        surface = self._window.get_surface()
        place = image.get_rect().fit(surface.get_rect())
        surface.fill("white")
        surface.blit(image if place.size == image.size else pygame.transform.smoothscale(image, place.size), place)
        self._window.flip()
        self.poll()

    def poll(self) -> None:
        """Handle waiting events. The desktop reports a window as frozen if nothing does."""
        for event in pygame.event.get() if self._window is not None else ():
            for window in list(self._open.values()):
                if event.type == pygame.QUIT or getattr(event, "window", None) is window._window:
                    window._handle(event)

    def _handle(self, event: pygame.event.Event) -> None:
        key = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
        if event.type in (pygame.QUIT, pygame.WINDOWCLOSE) or key == "escape":
            self.close()
        elif event.type == pygame.KEYDOWN:
            self.held.append(key)
            self._pressed.append(key)
        elif event.type == pygame.KEYUP:
            self.held = [other for other in self.held if other != key]

    def take_presses(self) -> list[str]:
        """The names of the keys that went down since the last call, however briefly."""
        pressed, self._pressed = self._pressed, []
        return pressed

    def close(self) -> None:
        self.closed = True
        if self._window is not None:
            del self._open[self._window.id]
            self._window.destroy()
            self._window = None
