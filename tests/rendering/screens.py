"""A clock and a user for tests of windows, which SDL's dummy driver keeps off the screen."""

from sb3_banana.rendering import window
from sb3_banana.rendering.window import Window, pygame


class Screen:
    """Replaces the window's clock, keeps every frame shown, and plays the events in ``script[n]`` during frame n."""

    def __init__(self, monkeypatch, script=None):
        self.now = 100.0
        self.frames = []
        show = Window.show

        def show_and_keep(shown_in, frame):
            if not shown_in.closed:
                self.frames.append(frame)
                for kind, key in (script or {}).get(len(self.frames), []):
                    pygame.event.post(pygame.Event(kind, key=pygame.key.key_code(key), window=shown_in._window))
            show(shown_in, frame)

        monkeypatch.setattr(window, "time", self)
        monkeypatch.setattr(Window, "show", show_and_keep)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def down(key):
    return [(pygame.KEYDOWN, key)]


def up(key):
    return [(pygame.KEYUP, key)]


def tap(key):
    return down(key) + up(key)


def unplug_the_display(monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER")
    monkeypatch.setattr(pygame.display, "init", lambda: None)
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
