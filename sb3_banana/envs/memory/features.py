"""The observation of ``BananaMemory-v0``, its bounds and its mirror image. Everything is in the agent's frame."""

import math

import numpy as np
from gymnasium import spaces

from sb3_banana.envs.memory.banana_map import BLUE, COLOUR, MARK_X, MARK_Z, YELLOW
from sb3_banana.envs.memory.odometry import to_agent_frame, way_to_centre
from sb3_banana.envs.symmetry import MIRRORED_ACTIONS, Symmetry, ray_symmetry
from sb3_banana.jit import compiled
from sb3_banana.sim import scene

N_NEAREST_YELLOW, N_NEAREST_BLUE = 4, 2
SINE, COSINE, CLOSENESS, OFFSET = range(4)  # the values of one banana
BANANA_VALUES = 4
N_LANES = 12  # a turn is 30 degrees, so these are all the ways in which the agent can go

# Where each group starts, after the 37 values of Banana-v0.
PREVIOUS_ACTION = scene.OBSERVATION_SIZE
NEAREST_YELLOW = PREVIOUS_ACTION + len(scene.Action)
NEAREST_BLUE = NEAREST_YELLOW + N_NEAREST_YELLOW * BANANA_VALUES
LANES = NEAREST_BLUE + N_NEAREST_BLUE * BANANA_VALUES
CENTRE = LANES + N_LANES
SIZE = CENTRE + 2

VELOCITY_SCALE = 0.2  # to about the size of the other values
CLOSE = 10.0  # closeness falls by a factor of e over this distance
LANE_REACH = 20.0  # the same for a banana in a lane
LANE_WIDTH = 1.2  # how far to the side of a lane a banana is still likely to be eaten
LANE_SPREAD = 0.08  # a banana further on can be reached with less of a detour
OFFSET_RANGE = 3.0
LANE_SINES = np.sin(np.arange(N_LANES) * 2 * np.pi / N_LANES)
LANE_COSINES = np.cos(np.arange(N_LANES) * 2 * np.pi / N_LANES)


@compiled
def describe_nearest(marks: np.ndarray, pose: np.ndarray, colour: float, values: np.ndarray) -> None:
    """Direction, closeness and sideways offset of the bananas that are quickest to reach, the quickest first."""
    efforts = np.full(len(marks), np.inf)
    for row in range(len(marks)):
        if marks[row, COLOUR] == colour:
            right, ahead = to_agent_frame(pose, marks[row, MARK_X], marks[row, MARK_Z])
            distance = math.sqrt(right**2 + ahead**2)
            efforts[row] = distance + 4.0 * (1.0 - ahead / (distance + 1e-6))
    for start in range(0, len(values), BANANA_VALUES):
        row = np.argmin(efforts)
        if efforts[row] == np.inf:
            return
        efforts[row] = np.inf
        right, ahead = to_agent_frame(pose, marks[row, MARK_X], marks[row, MARK_Z])
        distance = math.sqrt(right**2 + ahead**2) + 1e-6
        values[start + SINE], values[start + COSINE] = right / distance, ahead / distance
        values[start + CLOSENESS] = math.exp(-distance / CLOSE)
        values[start + OFFSET] = min(max(right / OFFSET_RANGE, -1.0), 1.0)


@compiled
def describe_lanes(marks: np.ndarray, pose: np.ndarray, values: np.ndarray) -> None:
    """For each way to go, the reward that lies along it: the nearer and the better in line, the more it counts."""
    for row in range(len(marks)):
        if marks[row, COLOUR] != 0.0:
            right, ahead = to_agent_frame(pose, marks[row, MARK_X], marks[row, MARK_Z])
            worth = marks[row, COLOUR] * math.exp(-math.sqrt(right**2 + ahead**2) / LANE_REACH)
            spread = LANE_SPREAD if marks[row, COLOUR] == YELLOW else 0.0
            for lane in range(N_LANES):
                along = right * LANE_SINES[lane] + ahead * LANE_COSINES[lane]
                beside = (right * LANE_COSINES[lane] - ahead * LANE_SINES[lane]) / (LANE_WIDTH + spread * abs(along))
                values[lane] += worth / (1.0 + beside**4) if along > 0.0 else 0.0
    for lane in range(N_LANES):
        values[lane] = min(max(2.0 * values[lane], -3.0), 3.0)


@compiled
def describe(
    marks: np.ndarray, pose: np.ndarray, arena: np.ndarray, observation: np.ndarray, values: np.ndarray
) -> None:
    """Write all but the previous action into ``values``, which must hold zeros."""
    for index in range(scene.OBSERVATION_SIZE):
        values[index] = observation[index] * (VELOCITY_SCALE if index >= scene.RIGHT_SPEED_INDEX else 1.0)
    describe_nearest(marks, pose, YELLOW, values[NEAREST_YELLOW:NEAREST_BLUE])
    describe_nearest(marks, pose, BLUE, values[NEAREST_BLUE:LANES])
    describe_lanes(marks, pose, values[LANES:CENTRE])
    right, ahead = way_to_centre(arena, pose)
    values[CENTRE] = min(max(right / scene.WALL, -1.5), 1.5)
    values[CENTRE + 1] = min(max(ahead / scene.WALL, -1.5), 1.5)


def feature_space(rays: spaces.Box) -> spaces.Box:
    scale = np.where(np.arange(scene.OBSERVATION_SIZE) >= scene.RIGHT_SPEED_INDEX, VELOCITY_SCALE, 1.0)
    high = np.ones(SIZE)
    high[:PREVIOUS_ACTION], high[LANES:CENTRE], high[CENTRE:] = rays.high * scale, 3.0, 1.5
    low = -high
    low[:PREVIOUS_ACTION] = rays.low * scale
    low[PREVIOUS_ACTION:NEAREST_YELLOW] = low[NEAREST_YELLOW + CLOSENESS : LANES : BANANA_VALUES] = 0.0
    return spaces.Box(low.astype(np.float32), high.astype(np.float32), dtype=np.float32)


def feature_symmetry() -> Symmetry:
    order, signs = np.arange(SIZE), np.ones(SIZE, np.float32)
    order[:PREVIOUS_ACTION], signs[:PREVIOUS_ACTION], _ = ray_symmetry()
    order[PREVIOUS_ACTION:NEAREST_YELLOW] = PREVIOUS_ACTION + MIRRORED_ACTIONS
    order[LANES:CENTRE] = LANES + -np.arange(N_LANES) % N_LANES
    for sideways in (SINE, OFFSET):
        signs[NEAREST_YELLOW + sideways : LANES : BANANA_VALUES] = -1.0
    signs[CENTRE] = -1.0
    return Symmetry(order, signs, MIRRORED_ACTIONS)
