"""The map: a row for each banana that a ray has hit, until it is eaten or seen through."""

import math

import numpy as np

from sb3_banana.envs.memory.odometry import ray_direction
from sb3_banana.jit import compiled
from sb3_banana.sim import scene
from sb3_banana.sim.scene import X, Z

CAPACITY = 120  # there are 60 bananas, but each end of one can get a mark
MARK_X, MARK_Z, COLOUR, HITS = range(4)  # COLOUR is the reward for eating it, or 0 in an unused row
YELLOW, BLUE = 1.0, -1.0
N_RAYS = len(scene.RAY_BEARINGS)

DEPTH = 0.9  # from where a ray's sphere stops to about the middle of the banana
SAME_BANANA = 2.8  # hits this near to a mark count as that banana's
MOST_HITS = 6  # a mark is the mean of this many hits at most, so that later, nearer views still move it
SEEN_THROUGH = 0.35  # a ray that passes a mark this closely would have hit its banana
BITE = 3.5  # how far from the agent the mark of an eaten banana can be


@compiled
def nearest_mark(marks: np.ndarray, colour: float, x: float, z: float, within: float) -> int:
    """The row of the nearest mark of this colour within reach, or -1 if there is none."""
    nearest, least = -1, within**2
    for row in range(len(marks)):
        if marks[row, COLOUR] == colour:
            square = (marks[row, MARK_X] - x) ** 2 + (marks[row, MARK_Z] - z) ** 2
            if square < least:
                nearest, least = row, square
    return nearest


@compiled
def forget_eaten(marks: np.ndarray, pose: np.ndarray, reward: float) -> None:
    for _ in range(min(int(abs(reward)), len(marks))):
        row = nearest_mark(marks, math.copysign(1.0, reward), pose[X], pose[Z], BITE)
        if row >= 0:
            marks[row, COLOUR] = 0.0


@compiled
def forget_seen_through(marks: np.ndarray, pose: np.ndarray, observation: np.ndarray) -> None:
    for ray in range(N_RAYS):
        ray_x, ray_z = ray_direction(pose, ray)
        start = ray * scene.RAY_SLOTS
        share = 1.0 if observation[start + scene.MISS_SLOT] else observation[start + scene.DISTANCE_SLOT]
        for row in range(len(marks)):
            dx, dz = marks[row, MARK_X] - pose[X], marks[row, MARK_Z] - pose[Z]
            beside, along = abs(dx * ray_z - dz * ray_x), dx * ray_x + dz * ray_z
            if beside < SEEN_THROUGH and -SEEN_THROUGH < along < share * scene.RAY_LENGTH - DEPTH:
                marks[row, COLOUR] = 0.0


@compiled
def mark_hits(marks: np.ndarray, pose: np.ndarray, observation: np.ndarray) -> None:
    """Nearest hit first, so that neither the left nor the right is favoured."""
    pending = np.full(N_RAYS, np.inf)
    for ray in range(N_RAYS):
        start = ray * scene.RAY_SLOTS
        if observation[start + scene.YELLOW_SLOT] or observation[start + scene.BLUE_SLOT]:
            pending[ray] = observation[start + scene.DISTANCE_SLOT] * scene.RAY_LENGTH + DEPTH
    for _ in range(N_RAYS):
        ray = int(np.argmin(pending))
        if pending[ray] == np.inf:
            return
        ray_x, ray_z = ray_direction(pose, ray)
        colour = YELLOW if observation[ray * scene.RAY_SLOTS + scene.YELLOW_SLOT] else BLUE
        mark(marks, colour, pose[X] + pending[ray] * ray_x, pose[Z] + pending[ray] * ray_z)
        pending[ray] = np.inf


@compiled
def mark(marks: np.ndarray, colour: float, x: float, z: float) -> None:
    row = nearest_mark(marks, colour, x, z, SAME_BANANA)
    if row >= 0:
        marks[row, HITS] = min(marks[row, HITS] + 1, MOST_HITS)
        marks[row, MARK_X] += (x - marks[row, MARK_X]) / marks[row, HITS]
        marks[row, MARK_Z] += (z - marks[row, MARK_Z]) / marks[row, HITS]
        return
    for row in range(len(marks)):
        if marks[row, COLOUR] == 0.0:
            marks[row, MARK_X], marks[row, MARK_Z], marks[row, COLOUR], marks[row, HITS] = x, z, colour, 1.0
            return
