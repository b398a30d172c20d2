"""The vector observation: seven horizontal sphere casts, and its own velocity.

Sweeping a sphere against a shape is the same as casting a thin ray against that shape grown by the sphere's radius.
"""

import math

import numpy as np

from sb3_banana.jit import compiled
from sb3_banana.sim import scene
from sb3_banana.sim.scene import BANANA_HALF_LENGTH, BANANA_HALF_WIDTH, COS, SIN, VX, VZ, X, Y, Z

RAY_SINES = np.sin(np.radians(scene.RAY_BEARINGS))
RAY_COSINES = np.cos(np.radians(scene.RAY_BEARINGS))
# A ray that passes a banana's centre by more than this cannot touch it.
CLEARANCE = math.hypot(BANANA_HALF_LENGTH, BANANA_HALF_WIDTH) + scene.RAY_RADIUS


@compiled
def distance_to_walls(position: float, direction: float) -> float:
    """How far a ray goes before it meets one of the two walls across one axis."""
    if direction == 0.0:
        return math.inf
    return max((math.copysign(scene.WALL - scene.RAY_RADIUS, direction) - position) / direction, 0.0)


@compiled
def distance_to_rounded_box(u: float, v: float, du: float, dv: float, radius: float) -> float:
    """How far a ray from (u, v) along (du, dv) goes before it meets a banana's rectangle grown by ``radius``.

    u is along the banana and v across it. Unity ignores what a sphere overlaps at its start, so that is a miss (inf).
    """
    if max(abs(u) - BANANA_HALF_LENGTH, 0.0) ** 2 + max(abs(v) - BANANA_HALF_WIDTH, 0.0) ** 2 <= radius**2:
        return math.inf
    nearest = math.inf
    to_end = (-math.copysign(BANANA_HALF_LENGTH + radius, du) - u) / du
    if to_end >= 0.0 and abs(v + to_end * dv) <= BANANA_HALF_WIDTH:
        nearest = to_end
    to_side = (-math.copysign(BANANA_HALF_WIDTH + radius, dv) - v) / dv
    if to_side >= 0.0 and abs(u + to_side * du) <= BANANA_HALF_LENGTH:
        nearest = min(nearest, to_side)
    for corner_u in (-BANANA_HALF_LENGTH, BANANA_HALF_LENGTH):
        for corner_v in (-BANANA_HALF_WIDTH, BANANA_HALF_WIDTH):
            along = (corner_u - u) * du + (corner_v - v) * dv
            aside = (corner_u - u) * dv - (corner_v - v) * du
            if along >= 0.0 and abs(aside) <= radius:
                nearest = min(nearest, along - math.sqrt(radius**2 - aside**2))
    return nearest


@compiled
def distance_to_banana(agent: np.ndarray, banana: np.ndarray, ray_x: float, ray_z: float) -> float:
    # Above or below the box, only a smaller slice of the sphere can touch it.
    gap = max(abs(banana[Y] + scene.BANANA_BOX_RISE - agent[Y]) - scene.BANANA_HALF_HEIGHT, 0.0)
    if gap >= scene.RAY_RADIUS:
        return math.inf
    x, z, sin, cos = agent[X] - banana[X], agent[Z] - banana[Z], banana[SIN], banana[COS]
    return distance_to_rounded_box(
        x * sin + z * cos,
        x * cos - z * sin,
        ray_x * sin + ray_z * cos,
        ray_x * cos - ray_z * sin,
        math.sqrt(scene.RAY_RADIUS**2 - gap**2),
    )


@compiled
def observe(agent: np.ndarray, bananas: np.ndarray, observation: np.ndarray) -> None:
    """Write the 37 values into ``observation``, which must hold zeros."""
    for ray in range(len(RAY_SINES)):
        ray_x = agent[SIN] * RAY_COSINES[ray] + agent[COS] * RAY_SINES[ray]
        ray_z = agent[COS] * RAY_COSINES[ray] - agent[SIN] * RAY_SINES[ray]
        nearest, slot = min(distance_to_walls(agent[X], ray_x), distance_to_walls(agent[Z], ray_z)), scene.WALL_SLOT
        for index in range(len(bananas)):
            if abs((bananas[index, X] - agent[X]) * ray_z - (bananas[index, Z] - agent[Z]) * ray_x) < CLEARANCE:
                distance = distance_to_banana(agent, bananas[index], ray_x, ray_z)
                if distance < nearest:
                    nearest, slot = distance, scene.YELLOW_SLOT if index < scene.N_YELLOW else scene.BLUE_SLOT
        start = ray * scene.RAY_SLOTS
        if nearest <= scene.RAY_LENGTH:
            observation[start + slot] = 1.0
            observation[start + scene.DISTANCE_SLOT] = nearest / scene.RAY_LENGTH
        else:
            observation[start + scene.MISS_SLOT] = 1.0
    observation[scene.RIGHT_SPEED_INDEX] = agent[VX] * agent[COS] - agent[VZ] * agent[SIN]
    observation[scene.FORWARD_SPEED_INDEX] = agent[VX] * agent[SIN] + agent[VZ] * agent[COS]
