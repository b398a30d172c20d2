"""One frame: the score above, a view of the scene, panels beside it, and a legend below."""

from functools import cache

import numpy as np
from PIL import Image

from sb3_banana.rendering import views
from sb3_banana.rendering.canvas import Box, Canvas
from sb3_banana.rendering.snapshot import Snapshot
from sb3_banana.rendering.views import AGENT, FAINT_INK, FLOOR, GRID, INK, PAPER, VIEW
from sb3_banana.sim import scene
from sb3_banana.sim.camera import photograph
from sb3_banana.sim.world import World

WIDTH, HEIGHT = 832, 576  # multiples of 16, or video encoders resize the frame
UPPER_PANEL = Box(512, VIEW.top, 304, 304)
LOWER_PANEL = Box(512, 368, 304, 160)
BOTH_PANELS = Box(512, VIEW.top, 304, VIEW.height)
OTHER_BARS = "#b9b6ae"
HEADER_BASELINE, LEGEND_MIDDLE = 34, 552


def draw(world: World | None, snapshot: Snapshot, q_values: np.ndarray | None = None, notice: str = "") -> np.ndarray:
    """Return an RGB frame. ``world`` is None on a real player. ``notice`` takes the place of the legend."""
    has_rays = world is not None or snapshot.observation.ndim == 1
    canvas = Canvas(WIDTH, HEIGHT)
    canvas.rgba[:] = _background(world is not None, has_rays, snapshot.remembered is not None)
    _draw_header(canvas, world, snapshot)

    canvas.clip = VIEW
    if world is not None:
        views.draw_arena(canvas, world, snapshot)
    elif has_rays:
        views.draw_rays_alone(canvas, snapshot)
    else:
        views.draw_camera_frame(canvas, snapshot.observation)
    canvas.clip = None

    if world is not None:
        smooth = Image.fromarray(photograph(world, 2 * UPPER_PANEL.width)).reduce(2)
        canvas.paste(smooth, UPPER_PANEL.left, UPPER_PANEL.top)
        _draw_title(canvas, UPPER_PANEL, "Agent's camera", INK)
    if q_values is not None:
        _draw_q_values(canvas, LOWER_PANEL, q_values)
    if world is None:
        _draw_scores(canvas, BOTH_PANELS if q_values is None else UPPER_PANEL, snapshot.scores)
    elif q_values is None:
        _draw_scores(canvas, LOWER_PANEL, snapshot.scores)
    if notice:
        canvas.rectangle(Box(VIEW.left, LEGEND_MIDDLE - 15, WIDTH - 2 * VIEW.left, 30), INK)
        canvas.text(notice, WIDTH / 2, LEGEND_MIDDLE + 5, 14, PAPER, align=0.5)
    return canvas.rgb()


@cache
def _background(has_arena: bool, has_rays: bool, with_memory: bool) -> np.ndarray:
    """All that stays the same from frame to frame."""
    canvas = Canvas(WIDTH, HEIGHT)
    canvas.rectangle(Box(0, 0, WIDTH, HEIGHT), PAPER)
    canvas.clip = VIEW
    if has_arena:
        views.draw_floor(canvas)
    elif has_rays:
        views.draw_range_rings(canvas)
    else:
        canvas.rectangle(VIEW, FLOOR)
    canvas.clip = None
    if has_rays:
        _draw_legend(canvas, with_trail=has_arena, with_memory=with_memory)
    else:
        note = "A real player does not tell where things are, so this is only what the agent observes."
        canvas.text(note, VIEW.left, LEGEND_MIDDLE + 5, 13, FAINT_INK)
    return canvas.rgba.copy()


def _draw_legend(canvas: Canvas, with_trail: bool, with_memory: bool) -> None:
    y = LEGEND_MIDDLE

    def label(words: str, x: float) -> float:
        return canvas.text(words, x, y + 5, 13, INK) + 16

    views.draw_agent(canvas, (VIEW.left + 9, y), 90)
    x = label("agent", VIEW.left + 24)
    if with_trail:
        canvas.line([(x, y), (x + 18, y)], views.TRAIL, 2.2)
        x = label("trail", x + 24)
    for yellow, words in ((True, "+1"), (False, "\N{MINUS SIGN}1")):
        views.draw_banana(canvas, (x + 8, y), yellow)
        x = label(words, x + 20)
    if with_memory:
        views.draw_memory(canvas, (x + 8, y), yellow=True, size=8)
        views.draw_memory(canvas, (x + 18, y), yellow=False, size=8)
        x = label("remembered", x + 32)
    x = canvas.text("Ray hits:", x + 8, y + 5, 13, FAINT_INK) + 10
    hits = {scene.YELLOW_SLOT: "yellow", scene.BLUE_SLOT: "blue", scene.WALL_SLOT: "wall", scene.MISS_SLOT: "nothing"}
    for slot, words in hits.items():
        views.draw_ray(canvas, (x, y), (x + 17, y), slot)
        x = label(words, x + 24) - 3


def _draw_header(canvas: Canvas, world: World | None, snapshot: Snapshot) -> None:
    canvas.text(f"Score {snapshot.scores[-1]:.4g}", VIEW.left, HEADER_BASELINE, 22, INK, bold=True)
    steps = f"Step {snapshot.steps}"
    if world is not None:
        steps += f" of {scene.EPISODE_STEPS}"
        for yellow, eaten, x in ((True, world.yellow_eaten, 384), (False, world.blue_eaten, 452)):
            views.draw_banana(canvas, (x, HEADER_BASELINE - 6), yellow)
            canvas.text(f"\N{MULTIPLICATION SIGN} {eaten}", x + 13, HEADER_BASELINE, 15, INK)
    canvas.text(steps, UPPER_PANEL.right, HEADER_BASELINE, 15, INK, align=1)


def _draw_title(canvas: Canvas, panel: Box, title: str, colour: str = FAINT_INK) -> None:
    canvas.text(title, panel.left + 12, panel.top + 22, 13, colour)


def _draw_scores(canvas: Canvas, panel: Box, scores: list[float]) -> None:
    canvas.rectangle(panel, FLOOR)
    _draw_title(canvas, panel, "Score by step")
    plot = Box(panel.left + 40, panel.top + 40, panel.width - 62, panel.height - 66)
    low, high = min(0.0, 5 * np.floor(min(scores) / 5)), max(15.0, 5 * np.ceil(max(scores) / 5))
    last = max(scene.EPISODE_STEPS, len(scores) - 1)

    def heights(values: float | list[float]) -> np.ndarray:
        return np.asarray(np.interp(values, (low, high), (plot.bottom, plot.top))).round()

    for level in np.arange(low, high + 1, 5) if high - low <= 35 else {low, 0.0, high}:
        canvas.rectangle(Box(plot.left, int(heights(level)), plot.width, 1), OTHER_BARS if level == 0 else GRID)
        canvas.text(f"{level:g}", plot.left - 6, int(heights(level)) + 4, 11, FAINT_INK, align=1)
    for step in (0, last // 2, last):
        canvas.text(str(step), plot.left + plot.width * step / last, plot.bottom + 17, 11, FAINT_INK, align=0.5)
    points = np.column_stack([plot.left + plot.width * np.arange(len(scores)) / last, heights(scores)])
    canvas.line(points, AGENT, 2)
    canvas.shape(views.CIRCLE, points[-1], 3, fill=AGENT)


def bar_lengths(q_values: np.ndarray) -> np.ndarray:
    """From 0.1 for the worst action to 1 for the best. Q-values differ by too little to see in bars from zero."""
    values = np.nan_to_num(q_values.astype(float), posinf=0, neginf=0)
    return 1 - 0.9 * (values.max() - values) / (np.ptp(values) or 1)


def _draw_q_values(canvas: Canvas, panel: Box, q_values: np.ndarray) -> None:
    canvas.rectangle(panel, FLOOR)
    _draw_title(canvas, panel, "Q-values")
    canvas.text("bars run from worst to best", panel.right - 12, panel.top + 22, 11, FAINT_INK, align=1)
    known = len(q_values) == len(scene.Action)
    pitch = (panel.height - 40) // len(q_values)
    for action, (value, length) in enumerate(zip(q_values, bar_lengths(q_values), strict=True)):
        best = action == q_values.argmax()
        middle, size = panel.top + 34 + pitch * action + pitch // 2, min(14, pitch)
        name = scene.Action(action).name.lower() if known else f"action {action}"
        bar = Box(panel.left + 96, middle - size // 2, round(136 * length), size - 1)
        canvas.text(name, panel.left + 12, middle + size / 3, size, INK, bold=best)
        canvas.rectangle(bar, AGENT if best else OTHER_BARS)
        canvas.text(f"{value:.3f}", panel.right - 12, middle + size / 3, size, INK, align=1, bold=best)
