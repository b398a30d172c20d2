"""The large square of a picture: the arena from above or, on a real player, only what the agent senses."""

import numpy as np
from matplotlib.path import Path
from numpy.typing import ArrayLike
from PIL import Image

from sb3_banana.rendering.canvas import Box, Canvas
from sb3_banana.rendering.snapshot import Snapshot
from sb3_banana.sim import scene
from sb3_banana.sim.scene import HEADING, X, Y, Z
from sb3_banana.sim.world import World

PAPER, FLOOR, GRID, INK, FAINT_INK = "#ffffff", "#f6f2ea", "#e8e2d5", "#22262e", "#666b75"
WALL, AGENT, TRAIL = "#555a64", "#d6336c", "#e8799f"
YELLOW, DARK_YELLOW, BLUE, DARK_BLUE = "#ffcf26", "#946500", "#5562e0", "#242a85"
RAY_COLOURS = {
    scene.YELLOW_SLOT: "#eba400",
    scene.BLUE_SLOT: "#4150d8",
    scene.WALL_SLOT: "#7b808a",
    scene.MISS_SLOT: "#a3a39e",
}

CIRCLE = Path.unit_circle()
ARROWHEAD = Path([(0, 1.1), (0.8, -0.9), (0, -0.45), (-0.8, -0.9), (0, 1.1)], closed=True)
# About two units long, along y: the back, the blunt tip, the belly, then the stalk.
BANANA = Path(
    [
        *[(-0.3, 0.8), (0.68, 0.62), (0.72, -0.78), (-0.36, -1.0)],
        *[(-0.43, -0.87), (0.02, -0.48), (0.02, 0.25), (-0.38, 0.68)],
        *[(-0.62, 0.86), (-0.5, 1.0), (-0.3, 0.8)],
    ],
    [Path.MOVETO, *[Path.CURVE4] * 3, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO, Path.LINETO, Path.CLOSEPOLY],
)

VIEW = Box(16, 48, 480, 480)
WALL_PIXELS = 4
PIXELS_PER_UNIT = (VIEW.width / 2 - WALL_PIXELS) / scene.WALL
TRAIL_STEPS = 60
REWARD_STEPS = 8  # how long a "+1" stays where it was won
# Around a real player's agent, there is room for a whole ray ahead and to each side, and for memories behind.
SENSES_ORIGIN = (VIEW.centre[0], VIEW.top + 290)


def draw_banana(canvas: Canvas, at: ArrayLike, yellow: bool, heading: float = 140.0, alpha: float = 1.0) -> None:
    fill, edge = (YELLOW, DARK_YELLOW) if yellow else (BLUE, DARK_BLUE)
    canvas.shape(BANANA, at, 9, heading=heading, fill=fill, edge=edge, width=0.9, alpha=alpha)


def draw_agent(canvas: Canvas, at: ArrayLike, heading: float) -> None:
    canvas.shape(ARROWHEAD, at, 9.5, heading=heading, fill=AGENT, edge=PAPER, width=1.2)


def draw_memory(canvas: Canvas, at: ArrayLike, yellow: bool, size: float = 11) -> None:
    colour = RAY_COLOURS[scene.YELLOW_SLOT if yellow else scene.BLUE_SLOT]
    canvas.shape(CIRCLE, at, size, fill=colour, alpha=0.18)
    canvas.shape(CIRCLE, at, size, edge=colour, width=1.6)


def draw_ray(canvas: Canvas, start: ArrayLike, end: ArrayLike, slot: int) -> None:
    width = 2.0 if slot in (scene.YELLOW_SLOT, scene.BLUE_SLOT) else 1.2
    canvas.line(np.array([start, end]), RAY_COLOURS[slot], width, dashed=slot == scene.MISS_SLOT)
    if slot != scene.MISS_SLOT:
        canvas.shape(CIRCLE, end, 2.4, fill=RAY_COLOURS[slot])


def arena_pixels(x_and_z: ArrayLike) -> np.ndarray:
    """Where points of the arena lie in the picture: x runs to the right, and z up."""
    return VIEW.centre + np.asarray(x_and_z) * (PIXELS_PER_UNIT, -PIXELS_PER_UNIT)


def agent_pixels(right_and_ahead: ArrayLike, origin: ArrayLike, heading: float) -> np.ndarray:
    """Where points in the frame of an agent drawn at ``origin`` lie in the picture."""
    sin, cos = np.sin(np.radians(heading)), np.cos(np.radians(heading))
    return np.asarray(origin) + PIXELS_PER_UNIT * np.asarray(right_and_ahead) @ np.array([[cos, sin], [sin, -cos]])


def _draw_senses(canvas: Canvas, rays: np.ndarray, snapshot: Snapshot, origin: ArrayLike, heading: float) -> None:
    if snapshot.remembered is not None:
        for point in snapshot.remembered:
            draw_memory(canvas, agent_pixels(point[:2], origin, heading), yellow=point[2] > 0)
    for slot, end in ray_ends(rays):
        draw_ray(canvas, origin, agent_pixels(end, origin, heading), slot)


def ray_ends(observation: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each ray, the slot of what it hit and where it ends, to the agent's right and ahead."""
    ends = []
    rays = observation[: scene.RIGHT_SPEED_INDEX].reshape(-1, scene.RAY_SLOTS)
    for bearing, ray in zip(np.radians(scene.RAY_BEARINGS), rays, strict=True):
        slot = int(ray[: scene.DISTANCE_SLOT].argmax())
        length = scene.RAY_LENGTH * (1.0 if slot == scene.MISS_SLOT else ray[scene.DISTANCE_SLOT])
        ends.append((slot, length * np.array([np.sin(bearing), np.cos(bearing)])))
    return ends


def draw_floor(canvas: Canvas) -> None:
    canvas.rectangle(VIEW, WALL)
    side = VIEW.width - 2 * WALL_PIXELS
    floor = Box(VIEW.left + WALL_PIXELS, VIEW.top + WALL_PIXELS, side, side)
    canvas.rectangle(floor, FLOOR)
    for x, y in arena_pixels([(units, units) for units in range(-40, 41, 10)]).round().astype(int):
        canvas.rectangle(Box(x, floor.top, 1, side), GRID)
        canvas.rectangle(Box(floor.left, y, side, 1), GRID)


def draw_arena(canvas: Canvas, world: World, snapshot: Snapshot) -> None:
    """What moves on the floor. Bananas and the agent are drawn larger than life, to be legible."""
    trail = arena_pixels(snapshot.trail)
    recent = trail[-TRAIL_STEPS - 1 :]
    canvas.line(trail, TRAIL, 1.2, alpha=0.45)
    canvas.line(recent, TRAIL, 2.2)
    origin, heading = arena_pixels(world.agent[[X, Z]]), world.agent[HEADING]
    _draw_senses(canvas, world.observe(), snapshot, origin, heading)
    for index, (banana, at) in enumerate(zip(world.bananas, arena_pixels(world.bananas[:, [X, Z]]), strict=True)):
        falling = banana[Y] > scene.AGENT_START_HEIGHT  # a new one, still above the rays
        draw_banana(canvas, at, index < scene.N_YELLOW, banana[HEADING], alpha=0.4 if falling else 1.0)
    draw_agent(canvas, origin, heading)
    _draw_rewards(canvas, trail, snapshot.scores)


def _draw_rewards(canvas: Canvas, trail: np.ndarray, scores: list[float]) -> None:
    previous = np.zeros(2)
    for step in range(max(1, len(scores) - REWARD_STEPS), len(scores)):
        if reward := scores[step] - scores[step - 1]:
            at = np.clip(trail[step] - (0, 12), (VIEW.left + 18, VIEW.top + 36), (VIEW.right - 18, VIEW.bottom))
            if (np.abs(at - previous) < (24, 14)).all():
                at[1] = previous[1] - 14
            canvas.text(
                f"{reward:+g}", at[0], at[1], 14, DARK_YELLOW if reward > 0 else DARK_BLUE, align=0.5, bold=True
            )
            previous = at


def draw_range_rings(canvas: Canvas) -> None:
    canvas.rectangle(VIEW, FLOOR)
    for distance in range(10, round(scene.RAY_LENGTH) + 1, 10):
        radius = distance * PIXELS_PER_UNIT
        canvas.shape(CIRCLE, SENSES_ORIGIN, radius, edge=GRID, width=1.5)
        canvas.text(str(distance), SENSES_ORIGIN[0] - radius + 4, SENSES_ORIGIN[1] + 14, 11, FAINT_INK)
    canvas.text("What the agent senses, facing up", VIEW.left + 12, VIEW.top + 22, 13, FAINT_INK)


def draw_rays_alone(canvas: Canvas, snapshot: Snapshot) -> None:
    _draw_senses(canvas, snapshot.observation, snapshot, SENSES_ORIGIN, heading=0.0)
    for slot, end in ray_ends(snapshot.observation):
        if slot in (scene.YELLOW_SLOT, scene.BLUE_SLOT):
            draw_banana(canvas, agent_pixels(end, SENSES_ORIGIN, 0.0), slot == scene.YELLOW_SLOT)
    draw_agent(canvas, SENSES_ORIGIN, 0.0)
    right, forward = snapshot.observation[scene.RIGHT_SPEED_INDEX :]
    canvas.text(f"Speed {forward:+.1f} forward, {right:+.1f} right", VIEW.left + 12, VIEW.bottom - 12, 13, INK)


def draw_camera_frame(canvas: Canvas, frame: np.ndarray) -> None:
    """Enlarge the agent's own square frame, without smoothing its pixels."""
    enlarged = Image.fromarray(frame).resize((VIEW.width, VIEW.height), Image.Resampling.NEAREST)
    canvas.paste(enlarged, VIEW.left, VIEW.top)
