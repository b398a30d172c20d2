"""What the agent sees: the VisualBanana player's first-person camera, one ray per pixel and no shadows.

Camera space is (right, up, depth). The ray of a pixel is (``across``, ``rise``, 1), so its length is measured in depth.
"""

import math

import numpy as np

from sb3_banana.jit import compiled
from sb3_banana.sim import scene
from sb3_banana.sim.scene import COS, SIN, X, Y, Z
from sb3_banana.sim.world import World

PLAYER_FRAME_SIZE = 84
MAX_SIZE = 4096
CAMERA_RISE = 1.0  # above the agent's centre
HALF_VIEW = math.tan(math.radians(40.0 / 2))  # from the middle of the picture to its edge, at a depth of 1
NEAR_PLANE = 0.3
WALL_TOP = 5.0
TO_LIGHT = (0.5, math.sqrt(0.5), -0.5)  # the light has a pitch of 45 degrees and a yaw of -45

# Colours as a real frame shows them. That frame has no wall in the shade, so that one is the same material under the
# ambient light alone.
SKY = (214.0, 185.0, 151.0)
LIT_WALL, SHADED_WALL = (120.0, 115.0, 109.0), (83.0, 83.0, 83.0)
FAR_FLOOR, NEAR_FLOOR = (131.0, 114.0, 94.0), (99.0, 86.0, 70.0)
FAR_FLOOR_SLOPE, NEAR_FLOOR_SLOPE = 0.13, 0.32  # the floor darkens between these two slopes of the ray
YELLOW, STALK = (250.0, 187.0, 38.0), (200.0, 149.0, 84.0)
LIT_BLUE, SHADED_BLUE = (64.0, 53.0, 155.0), (30.0, 26.0, 85.0)

# A banana is drawn as a row of overlapping balls: a crescent 2.25 long and 0.5 thick, from 0.43 below its origin to
# 0.32 above. That is smaller than its collider.
_TIP_TO_TIP = np.linspace(-1.0, 1.0, 49)
BALL_ALONG = 1.035 * _TIP_TO_TIP
BALL_UP = -0.18 + 0.41 * _TIP_TO_TIP**2
BALL_RADIUS = 0.25 - 0.16 * np.abs(_TIP_TO_TIP) ** 3
FIRST_STALK_BALL = 46
BANANA_REACH = 1.125  # no part is further than this from the origin, horizontally

Colour = tuple[float, float, float]


@compiled
def blend(first: Colour, second: Colour, share: float) -> Colour:
    share = min(max(share, 0.0), 1.0)
    return (
        first[0] + share * (second[0] - first[0]),
        first[1] + share * (second[1] - first[1]),
        first[2] + share * (second[2] - first[2]),
    )


@compiled
def paint(image: np.ndarray, row: int, column: int, colour: Colour) -> None:
    image[row, column, 0] = int(colour[0] + 0.5)
    image[row, column, 1] = int(colour[1] + 0.5)
    image[row, column, 2] = int(colour[2] + 0.5)


@compiled
def slope_of(pixel: int, size: int) -> float:
    """How far right of the axis a column's centre looks, or how far below it a row's, at a depth of 1."""
    return ((2 * pixel + 1) / size - 1.0) * HALF_VIEW


@compiled
def pixels_covered(offset: float, depth: float, radius: float, size: int) -> tuple[int, int]:
    """A range of columns (or rows) that holds all of a ball ``offset`` to the right of (or below) the axis."""
    nearest, furthest = max(depth - radius, NEAR_PLANE), depth + radius
    low = min((offset - radius) / nearest, (offset - radius) / furthest)
    high = max((offset + radius) / nearest, (offset + radius) / furthest)
    first = math.ceil((low / HALF_VIEW + 1.0) * size / 2 - 0.5)
    last = math.floor((high / HALF_VIEW + 1.0) * size / 2 - 0.5)
    return max(first, 0), min(last + 1, size)


@compiled
def draw_arena(agent: np.ndarray, image: np.ndarray) -> None:
    """Sky, walls and floor. The camera is level, so each column meets a wall at one depth."""
    size, height = len(image), agent[Y] + CAMERA_RISE
    wall_depths, lit = np.empty(size), np.empty(size, np.bool_)
    for column in range(size):
        across = slope_of(column, size)
        ray_x, ray_z = agent[SIN] + across * agent[COS], agent[COS] - across * agent[SIN]
        to_x_wall = abs((math.copysign(scene.WALL, ray_x) - agent[X]) / ray_x)
        to_z_wall = abs((math.copysign(scene.WALL, ray_z) - agent[Z]) / ray_z)
        wall_depths[column] = min(to_x_wall, to_z_wall)
        lit[column] = (ray_x * TO_LIGHT[0] if to_x_wall < to_z_wall else ray_z * TO_LIGHT[2]) < 0.0
    for row in range(size):
        drop = slope_of(row, size)
        floor = blend(FAR_FLOOR, NEAR_FLOOR, (drop - FAR_FLOOR_SLOPE) / (NEAR_FLOOR_SLOPE - FAR_FLOOR_SLOPE))
        for column in range(size):
            height_at_wall = height - drop * wall_depths[column]
            if height_at_wall > WALL_TOP:
                paint(image, row, column, SKY)
            elif height_at_wall < scene.FLOOR_HEIGHT:
                paint(image, row, column, floor)
            else:
                paint(image, row, column, LIT_WALL if lit[column] else SHADED_WALL)


@compiled
def draw_ball(
    image: np.ndarray,
    depths: np.ndarray,
    centre: tuple[float, float, float],
    radius: float,
    colours: tuple[Colour, Colour],
    to_light: tuple[float, float, float],
) -> None:
    """Paint the pixels where the ball is nearer than ``depths``, between its shaded and its lit colour."""
    right, up, depth = centre
    if depth + radius < NEAR_PLANE:
        return
    size = len(image)
    first_row, end_row = pixels_covered(-up, depth, radius, size)
    first_column, end_column = pixels_covered(right, depth, radius, size)
    for row in range(first_row, end_row):
        rise = -slope_of(row, size)
        for column in range(first_column, end_column):
            across = slope_of(column, size)
            # The nearer root of |hit * ray - centre| = radius
            ray_squared, towards = across**2 + rise**2 + 1.0, across * right + rise * up + depth
            discriminant = towards**2 - ray_squared * (right**2 + up**2 + depth**2 - radius**2)
            if discriminant < 0.0:
                continue
            hit = (towards - math.sqrt(discriminant)) / ray_squared
            if NEAR_PLANE <= hit < depths[row, column]:
                depths[row, column] = hit
                normal = hit * across - right, hit * rise - up, hit - depth
                light = (normal[0] * to_light[0] + normal[1] * to_light[1] + normal[2] * to_light[2]) / radius
                paint(image, row, column, blend(colours[0], colours[1], light))


@compiled
def to_camera(agent: np.ndarray, x: float, z: float) -> tuple[float, float]:
    """The parts of a horizontal vector to the agent's right and ahead of it."""
    return x * agent[COS] - z * agent[SIN], x * agent[SIN] + z * agent[COS]


@compiled
def draw_bananas(agent: np.ndarray, bananas: np.ndarray, image: np.ndarray) -> None:
    """Bananas stay inside the walls and above the floor, so only another banana can hide one."""
    depths = np.full(image.shape[:2], np.inf, np.float32)
    light_right, light_depth = to_camera(agent, TO_LIGHT[0], TO_LIGHT[2])
    for index, banana in enumerate(bananas):
        right, depth = to_camera(agent, banana[X] - agent[X], banana[Z] - agent[Z])
        if abs(right) - BANANA_REACH > (depth + BANANA_REACH) * HALF_VIEW:
            continue
        up = banana[Y] - agent[Y] - CAMERA_RISE
        axis_right, axis_depth = to_camera(agent, banana[SIN], banana[COS])
        for ball, along in enumerate(BALL_ALONG):
            if index >= scene.N_YELLOW:
                colours = SHADED_BLUE, LIT_BLUE
            else:  # yellow bananas glow, so the light makes no difference
                colours = (YELLOW, YELLOW) if ball < FIRST_STALK_BALL else (STALK, STALK)
            centre = right + along * axis_right, up + BALL_UP[ball], depth + along * axis_depth
            draw_ball(image, depths, centre, BALL_RADIUS[ball], colours, (light_right, TO_LIGHT[1], light_depth))


@compiled
def shrink(image: np.ndarray, size: int) -> np.ndarray:
    """Resample to (size, size, 3): each new pixel is the mean of the old ones that it touches.

    Pillow could do this, but converting to and from its images takes longer than a whole step with its frame.
    """
    height, width, _ = image.shape
    small = np.empty((size, size, 3), np.uint8)
    for row in range(size):
        top, bottom = row * height // size, ((row + 1) * height + size - 1) // size
        for column in range(size):
            left, right = column * width // size, ((column + 1) * width + size - 1) // size
            red = green = blue = 0
            for y in range(top, bottom):
                for x in range(left, right):
                    red, green, blue = red + image[y, x, 0], green + image[y, x, 1], blue + image[y, x, 2]
            area = (bottom - top) * (right - left)
            paint(small, row, column, (red / area, green / area, blue / area))
    return small


def photograph(world: World, size: int = PLAYER_FRAME_SIZE) -> np.ndarray:
    """The agent's view, as uint8 RGB of shape (size, size, 3). Every size shows the same 40 degrees."""
    if not 1 <= size <= MAX_SIZE:
        raise ValueError(f"A picture's size must be from 1 to {MAX_SIZE} pixels, not {size}.")
    image = np.empty((size, size, 3), np.uint8)
    draw_arena(world.agent, image)
    draw_bananas(world.agent, world.bananas, image)
    return image
