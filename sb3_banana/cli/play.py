from contextlib import closing
from typing import TYPE_CHECKING

import click
import gymnasium as gym

from sb3_banana.agents.episodes import Episode
from sb3_banana.cli import _options

if TYPE_CHECKING:
    from sb3_banana.rendering.viewer import Viewer
    from sb3_banana.rendering.window import Window

_ACTIONS = {"up": 0, "down": 1, "left": 2, "right": 3, "w": 0, "s": 1, "a": 2, "d": 3}
_HOW_TO_PLAY = "Collect yellow, avoid blue.   Arrows or W A S D: move   Enter: new episode   Esc: quit"


@click.command(short_help="Play the task yourself.")
@click.option(
    "--env",
    "env_id",
    type=click.Choice(["Banana-v0", "BananaMemory-v0", "VisualBanana-v0"]),
    default="Banana-v0",
    show_default=True,
)
@_options.speed_option
@_options.seed_option
@_options.executable_option
def play(env_id: str, speed: float, seed: int, executable: str | None) -> None:
    """Play Banana with the keyboard: arrows or W A S D move, Enter starts a new episode, and Esc quits.

    The task has no action for doing nothing, so time passes only while you press a key. Of two keys, the later counts.

    \b
    Examples:
      sb3-banana play
      sb3-banana play --seed 3 --speed 0.5
      sb3-banana play --env BananaMemory-v0
    """
    from sb3_banana.rendering.window import Window
    from sb3_banana.sim.scene import STEP_SECONDS

    with (
        closing(Window("Banana", STEP_SECONDS / speed)) as window,
        gym.make(env_id, render_mode="rgb_array", executable=executable) as env,
    ):
        if not env.get_wrapper_attr("is_banana"):
            raise ValueError("This player holds another task, and `play` can draw and steer only Banana.")
        episode = Episode(env, seed)
        while _play_episode(episode, env.get_wrapper_attr("viewer"), window):
            episode = Episode(env)


def _play_episode(episode: Episode, viewer: "Viewer", window: "Window") -> bool:
    """Return whether the player wants another."""
    frame = viewer.draw(notice=_HOW_TO_PLAY)
    while True:
        window.show(frame)
        pressed = window.take_presses()
        if window.closed or "return" in pressed or "enter" in pressed:
            return not window.closed
        keys = [key for key in window.held + pressed if key in _ACTIONS]
        if keys and not episode.over:
            episode.step(_ACTIONS[keys[-1]])
            if episode.over:
                click.echo(f"You scored {episode.score:g}.")
            ending = f"You scored {episode.score:g}. A mean of 13 solves the task.   Enter: play again   Esc: quit"
            frame = viewer.draw(notice=ending if episode.over else "")
