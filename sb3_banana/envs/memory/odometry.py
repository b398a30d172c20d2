"""Where the agent is. Positions are relative to where it started, and headings to the way that it first faced."""

import math

import numpy as np

from sb3_banana.jit import compiled
from sb3_banana.sim import physics, scene
from sb3_banana.sim.rays import RAY_COSINES, RAY_SINES
from sb3_banana.sim.scene import COS, SIN, VX, VZ, X, Z

WALL_HIT = scene.WALL - scene.RAY_RADIUS  # how far from the arena's centre a ray ends on a wall
# The arena, as far as it is known: the normal of the first wall found, and its centre along that normal and across it.
NORMAL_X, NORMAL_Z, CENTRE_ALONG, CENTRE_ACROSS = range(4)
STRAIGHT = 1e-4  # the sine of the largest bend in three points that count as one wall
CORNER_MARGIN = 3.0  # well over the drift of the position


@compiled
def to_agent_frame(pose: np.ndarray, x: float, z: float) -> tuple[float, float]:
    """How far a point lies to the agent's right, and how far ahead."""
    dx, dz = x - pose[X], z - pose[Z]
    return dx * pose[COS] - dz * pose[SIN], dx * pose[SIN] + dz * pose[COS]


@compiled
def ray_direction(pose: np.ndarray, ray: int) -> tuple[float, float]:
    return (
        pose[SIN] * RAY_COSINES[ray] + pose[COS] * RAY_SINES[ray],
        pose[COS] * RAY_COSINES[ray] - pose[SIN] * RAY_SINES[ray],
    )


@compiled
def track(pose: np.ndarray, action: int, observation: np.ndarray) -> None:
    """Move ``pose`` as the action would on an empty floor, then correct it by the velocity that was observed."""
    x, z, old_vx, old_vz = pose[X], pose[Z], pose[VX], pose[VZ]
    for _ in range(scene.TICKS_PER_STEP):
        physics.steer(pose, action)
        physics.fall(pose, scene.AGENT_DRAG, scene.AGENT_REST_HEIGHT)
        physics.move(pose)
    right, forward = observation[scene.RIGHT_SPEED_INDEX], observation[scene.FORWARD_SPEED_INDEX]
    vx, vz = right * pose[COS] + forward * pose[SIN], forward * pose[COS] - right * pose[SIN]
    # The difference comes from a bite or a wall at an unknown tick, so it is taken to have lasted half of the step.
    pose[X] += (vx - pose[VX]) * scene.STEP_SECONDS / 2
    pose[Z] += (vz - pose[VZ]) * scene.STEP_SECONDS / 2
    # Pushing against a wall, the agent never gathers the speed that the floor would allow, and that rule would let the
    # pose creep. So the less of the expected change came about, the more the observed velocities alone count.
    missed, expected = math.hypot(vx - pose[VX], vz - pose[VZ]), math.hypot(pose[VX] - old_vx, pose[VZ] - old_vz)
    blocked = min(missed / max(expected, 1e-3), 1.0)
    pose[X] += blocked * (x + (old_vx + vx) * scene.STEP_SECONDS / 2 - pose[X])
    pose[Z] += blocked * (z + (old_vz + vz) * scene.STEP_SECONDS / 2 - pose[Z])
    pose[VX], pose[VZ] = vx, vz


@compiled
def locate_arena(arena: np.ndarray, pose: np.ndarray, observation: np.ndarray) -> None:
    """Fill in ``arena``, which starts as NaN. Three wall hits in a line give one axis, any other wall the second."""
    if not math.isnan(arena[CENTRE_ACROSS]):
        return
    hits, count = np.empty((len(RAY_SINES), 2)), 0
    for ray in range(len(RAY_SINES)):
        if observation[ray * scene.RAY_SLOTS + scene.WALL_SLOT]:
            distance = observation[ray * scene.RAY_SLOTS + scene.DISTANCE_SLOT] * scene.RAY_LENGTH
            ray_x, ray_z = ray_direction(pose, ray)
            hits[count, 0], hits[count, 1] = pose[X] + distance * ray_x, pose[Z] + distance * ray_z
            count += 1
    for i in range(count):
        for j in range(i):
            for k in range(j):
                if math.isnan(arena[CENTRE_ALONG]):
                    find_first_wall(arena, pose, hits[i], hits[j], hits[k])
    normal_x, normal_z = arena[NORMAL_X], arena[NORMAL_Z]
    for i in range(count):
        if abs(hits[i, 0] * normal_x + hits[i, 1] * normal_z - arena[CENTRE_ALONG]) < WALL_HIT - CORNER_MARGIN:
            across = hits[i, 0] * normal_z - hits[i, 1] * normal_x
            arena[CENTRE_ACROSS] = across - math.copysign(WALL_HIT, across - (pose[X] * normal_z - pose[Z] * normal_x))


@compiled
def find_first_wall(arena: np.ndarray, pose: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    bx, bz, cx, cz = b[0] - a[0], b[1] - a[1], c[0] - a[0], c[1] - a[1]
    to_b, to_c = math.sqrt(bx**2 + bz**2), math.sqrt(cx**2 + cz**2)
    if min(to_b, to_c) > 1.0 and abs(bx * cz - bz * cx) < STRAIGHT * to_b * to_c:
        outward = math.copysign(1.0 / to_b, (a[0] - pose[X]) * bz - (a[1] - pose[Z]) * bx)
        arena[NORMAL_X], arena[NORMAL_Z] = outward * bz, -outward * bx
        arena[CENTRE_ALONG] = a[0] * arena[NORMAL_X] + a[1] * arena[NORMAL_Z] - WALL_HIT


@compiled
def way_to_centre(arena: np.ndarray, pose: np.ndarray) -> tuple[float, float]:
    """In the agent's frame. Along an axis that is not known yet, the agent is taken to be at the centre."""
    if math.isnan(arena[CENTRE_ALONG]):
        return 0.0, 0.0
    normal_x, normal_z, along, across = arena[NORMAL_X], arena[NORMAL_Z], arena[CENTRE_ALONG], arena[CENTRE_ACROSS]
    if math.isnan(across):
        across = pose[X] * normal_z - pose[Z] * normal_x
    return to_agent_frame(pose, along * normal_x + across * normal_z, along * normal_z - across * normal_x)
