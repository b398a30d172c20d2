from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sb3_banana.cli import _options

if TYPE_CHECKING:
    from sb3_banana.analysis.playback import Moment
    from sb3_banana.rendering.window import Window

_PAUSED = "Paused.   Space: go on   \N{RIGHTWARDS ARROW}: one step   Esc: quit"
_SECONDS_BETWEEN_EPISODES = 1.5


@click.command(cls=_options.ZooStyleCommand, short_help="See an agent play, in a window or a video.")
@_options.model_options
@click.option("-o", "--output", type=click.Path(path_type=Path), help="An .mp4 or .gif to write in place of a window.")
@click.option("-n", "--episodes", type=click.IntRange(min=1), help="How many.  [default: 1 in a video, else no end]")
@click.option("--steps", "--max-steps", type=click.IntRange(min=1), help="Cut each episode off after this many.")
@_options.speed_option
@_options.seed_option
@_options.epsilon_option
@_options.env_options
@_options.force_option
def watch(
    source: str,
    trust: bool,
    activation: str | None,
    output: Path | None,
    episodes: int | None,
    steps: int | None,
    speed: float,
    seed: int,
    epsilon: float,
    env_kwargs: dict[str, Any],
    env_id: str | None,
    force: bool,
) -> None:
    """Show an agent playing, with its Q-values beside the arena.

    MODEL is a zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. In the window, Space pauses,
    the right arrow takes one step, and Esc quits. A video needs no display.

    \b
    Examples:
      sb3-banana watch ddqn
      sb3-banana watch logs/ddqn/Banana-v0_1 --episodes 3 -o episodes.mp4
      sb3-banana watch memory --steps 100 --speed 2 -o clip.gif
    """
    if output is None:
        from sb3_banana.rendering.window import require_display

        require_display()  # before the seconds that loading torch takes
    else:
        _options.check_output(output, force, [".mp4", ".gif"])
        episodes = episodes or 1
    from sb3_banana.agents.environment import rebuild_env
    from sb3_banana.agents.models import load_model
    from sb3_banana.analysis.playback import frame_rate, play_episodes
    from sb3_banana.analysis.video import write_video
    from sb3_banana.cli._loading import load_checkpoint

    model = load_model(load_checkpoint(source, activation), trust=trust)
    with rebuild_env(model, env_id, env_kwargs | {"render_mode": "rgb_array"}) as env:
        fps = speed * frame_rate(env)
        moments = _printing_scores(play_episodes(model, env, episodes, seed, epsilon, steps))
        if output is None:
            from sb3_banana.rendering.window import Window

            with closing(Window(f"{source}  (Space pauses, Esc quits)", 1 / fps)) as window:
                _show(moments, window)
        else:
            write_video((moment.draw() for moment in moments), output, fps)
            click.echo(f"Wrote {output}")


def _printing_scores(moments: Iterable["Moment"]) -> Iterator["Moment"]:
    for moment in moments:
        if moment.last:
            print(f"Episode {moment.episode}: score {moment.score:g} in {moment.steps} steps", flush=True)
        yield moment


def _show(moments: Iterable["Moment"], window: "Window") -> None:
    paused = False
    for moment in moments:
        frame = moment.draw(_PAUSED if paused else "")
        for _ in range(max(1, round(_SECONDS_BETWEEN_EPISODES / window.frame_seconds)) if moment.last else 1):
            window.show(frame)
        while not window.closed:
            keys = window.take_presses()
            paused = paused != (keys.count("space") % 2 == 1) or "right" in keys
            if not paused or "right" in keys:
                break
            if keys:
                frame = moment.draw(_PAUSED)
            window.show(frame)
        if window.closed:
            return
