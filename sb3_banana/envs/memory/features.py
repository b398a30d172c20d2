"""The observation of ``BananaMemory-v0``, its bounds and its mirror image. Everything is in the agent's frame."""

import math

import numpy as np
from gymnasium import spaces

from sb3_banana.envs.memory.banana_map import BLUE, COLOUR, MARK_X, MARK_Z, YELLOW
from sb3_banana.envs.memory.odometry import to_agent_frame, way_to_centre
from sb3_banana.envs.memory.routes import AHEAD, BEYOND, DISTANCE, RIGHT, leg_discount, nearest, route_values
from sb3_banana.envs.symmetry import MIRRORED_ACTIONS, Symmetry, ray_symmetry
from sb3_banana.jit import compiled
from sb3_banana.sim import scene

N_NEAREST_YELLOW, N_NEAREST_BLUE = 4, 2
SINE, COSINE, CLOSENESS, OFFSET, RANK = range(5)  # the values of one banana
BANANA_VALUES = 5
N_CANDIDATES = 10  # the nearest marks, among which routes are sought
N_LANES = 12  # a turn is 30 degrees, so these are all the ways in which the agent can go

# Where each group starts, after the 37 values of Banana-v0.
PREVIOUS_ACTION = scene.OBSERVATION_SIZE
NEAREST_YELLOW = PREVIOUS_ACTION + len(scene.Action)
NEAREST_BLUE = NEAREST_YELLOW + N_NEAREST_YELLOW * BANANA_VALUES
LANES = NEAREST_BLUE + N_NEAREST_BLUE * BANANA_VALUES
CENTRE = LANES + N_LANES
TURNS_IN_A_ROW = CENTRE + 2
SIZE = TURNS_IN_A_ROW + 1

VELOCITY_SCALE = 0.2  # to about the size of the other values
CLOSE = 10.0  # closeness falls by a factor of e over this distance
LANE_REACH = 20.0  # the same for a banana in a lane
LANE_WIDTH = 1.2  # how far to the side of a lane a banana is still likely to be eaten
LANE_SPREAD = 0.08  # a banana further on can be reached with less of a detour
TURN_SCALE, MOST_TURNS = 0.25, 40
OFFSET_RANGE = 3.0
LANE_SINES = np.sin(np.arange(N_LANES) * 2 * np.pi / N_LANES)
LANE_COSINES = np.cos(np.arange(N_LANES) * 2 * np.pi / N_LANES)


@compiled
def describe_best(bananas: np.ndarray, ranks: np.ndarray, values: np.ndarray) -> None:
    """As many of the highest ranked bananas as ``values`` has room for, the best first. Uses up ``ranks``."""
    for start in range(0, min(len(values), len(bananas) * BANANA_VALUES), BANANA_VALUES):
        row = np.argmax(ranks)
        right, ahead, distance = bananas[row, RIGHT], bananas[row, AHEAD], bananas[row, DISTANCE]
        values[start + SINE], values[start + COSINE] = right / distance, ahead / distance
        values[start + CLOSENESS] = math.exp(-distance / CLOSE)
        values[start + OFFSET] = min(max(right / OFFSET_RANGE, -1.0), 1.0)
        values[start + RANK] = ranks[row]
        ranks[row] = -1.0


@compiled
def threats(bananas: np.ndarray) -> np.ndarray:
    """A rank for each blue banana: the sooner the agent could run into it, the higher."""
    ranks = np.empty(len(bananas))
    for row in range(len(bananas)):
        ranks[row] = leg_discount(bananas[row, DISTANCE], math.atan2(bananas[row, RIGHT], bananas[row, AHEAD]))
    return ranks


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
                values[lane] += worth / (1.0 + beside**4) if along > 1e-3 else 0.0  # 1e-3 guards against rounding
    for lane in range(N_LANES):
        values[lane] = min(max(2.0 * values[lane], -3.0), 3.0)


@compiled
def describe(
    marks: np.ndarray, pose: np.ndarray, arena: np.ndarray, observation: np.ndarray, values: np.ndarray
) -> None:
    """Write all that does not come from past actions into ``values``, which must hold zeros."""
    for index in range(scene.OBSERVATION_SIZE):
        values[index] = observation[index] * (VELOCITY_SCALE if index >= scene.RIGHT_SPEED_INDEX else 1.0)
    yellow, blue = nearest(marks, pose, YELLOW, N_CANDIDATES), nearest(marks, pose, BLUE, N_CANDIDATES // 2)
    describe_best(yellow, route_values(yellow), values[NEAREST_YELLOW:NEAREST_BLUE])
    describe_best(blue, threats(blue), values[NEAREST_BLUE:LANES])
    describe_lanes(marks, pose, values[LANES:CENTRE])
    right, ahead = way_to_centre(arena, pose)
    values[CENTRE] = min(max(right / scene.WALL, -1.5), 1.5)
    values[CENTRE + 1] = min(max(ahead / scene.WALL, -1.5), 1.5)


def feature_space(rays: spaces.Box) -> spaces.Box:
    scale = np.where(np.arange(scene.OBSERVATION_SIZE) >= scene.RIGHT_SPEED_INDEX, VELOCITY_SCALE, 1.0)
    high = np.ones(SIZE)
    high[:PREVIOUS_ACTION], high[LANES:CENTRE], high[CENTRE:TURNS_IN_A_ROW] = rays.high * scale, 3.0, 1.5
    high[NEAREST_YELLOW + RANK : NEAREST_BLUE : BANANA_VALUES] = 3.0 + BEYOND
    low = -high
    low[:PREVIOUS_ACTION] = rays.low * scale
    low[PREVIOUS_ACTION:NEAREST_YELLOW] = low[NEAREST_YELLOW + CLOSENESS : LANES : BANANA_VALUES] = 0.0
    low[NEAREST_YELLOW + RANK : LANES : BANANA_VALUES] = 0.0
    low[TURNS_IN_A_ROW], high[TURNS_IN_A_ROW] = 0.0, MOST_TURNS * TURN_SCALE
    return spaces.Box(low.astype(np.float32), high.astype(np.float32), dtype=np.float32)


def feature_symmetry() -> Symmetry:
    order, signs = np.arange(SIZE), np.ones(SIZE, np.float32)
    order[:PREVIOUS_ACTION], signs[:PREVIOUS_ACTION], _ = ray_symmetry()
    order[PREVIOUS_ACTION:NEAREST_YELLOW] = PREVIOUS_ACTION + MIRRORED_ACTIONS
    order[LANES:CENTRE] = LANES + -np.arange(N_LANES) % N_LANES
    for sideways in (SINE, OFFSET):
        signs[NEAREST_YELLOW + sideways : LANES : BANANA_VALUES] = -1.0
    signs[CENTRE] = -1.0
    return order, signs, MIRRORED_ACTIONS
