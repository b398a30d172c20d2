"""Which remembered bananas matter most: one that is near and ahead, and that has others near and ahead of it.

This only orders and describes the map. It knows nothing of skids, walls or blue bananas in the way.
"""

import math

import numpy as np

from sb3_banana.envs.memory.banana_map import COLOUR, MARK_X, MARK_Z, SAME_BANANA
from sb3_banana.envs.memory.odometry import to_agent_frame
from sb3_banana.jit import compiled

RIGHT, AHEAD, DISTANCE = range(3)
TOP_SPEED = 1.1  # units per step
BANANA_REACH = 1.3  # a banana is eaten about this far before its mark
STEPS_PER_RADIAN = 2.2  # 1.9 to turn, and a little to get up to speed again
STEPS_TO_REVERSE = 3.5  # includes a penalty, because the agent cannot see behind it
DISCOUNT_PER_STEP = 0.95
BEYOND = 0.8  # about what the unknown bananas at the end of a route are worth


@compiled
def nearest(marks: np.ndarray, pose: np.ndarray, colour: float, count: int) -> np.ndarray:
    """Up to ``count`` rows of (RIGHT, AHEAD, DISTANCE), the nearest first."""
    found, size = np.empty((count + 1, 3)), 0
    for row in range(len(marks)):
        if marks[row, COLOUR] == colour:
            right, ahead = to_agent_frame(pose, marks[row, MARK_X], marks[row, MARK_Z])
            distance = math.sqrt(right**2 + ahead**2) + 1e-6
            place = size
            while place > 0 and found[place - 1, DISTANCE] > distance:
                for value in range(3):
                    found[place, value] = found[place - 1, value]
                place -= 1
            found[place, RIGHT], found[place, AHEAD], found[place, DISTANCE] = right, ahead, distance
            size = min(size + 1, count)
    return found[:size]


@compiled
def leg_discount(distance: float, turn: float) -> float:
    turning = min(STEPS_PER_RADIAN * abs(turn), STEPS_PER_RADIAN * (math.pi - abs(turn)) + STEPS_TO_REVERSE)
    steps = max(distance - BANANA_REACH, 0.0) / TOP_SPEED + turning
    return math.exp(steps * math.log(DISCOUNT_PER_STEP))


@compiled
def turn_between(first: float, second: float) -> float:
    return min(abs(first - second), 2 * math.pi - abs(first - second))


@compiled
def route_values(bananas: np.ndarray) -> np.ndarray:
    """For each row from ``nearest``, the discounted reward of the best route of three that starts there."""
    count = len(bananas)
    distances, bearings = np.zeros((count, count)), np.zeros((count, count))
    for i in range(count):
        for j in range(i):
            right, ahead = bananas[j, RIGHT] - bananas[i, RIGHT], bananas[j, AHEAD] - bananas[i, AHEAD]
            distances[i, j] = distances[j, i] = math.sqrt(right**2 + ahead**2)
            bearings[i, j] = math.atan2(right, ahead)
            bearings[j, i] = bearings[i, j] - math.copysign(math.pi, bearings[i, j])
    values = np.empty(count)
    for first in range(count):
        bearing, best = math.atan2(bananas[first, RIGHT], bananas[first, AHEAD]), BEYOND
        for second in range(count):
            if distances[first, second] > SAME_BANANA:
                to_second = leg_discount(distances[first, second], turn_between(bearing, bearings[first, second]))
                if to_second * (2.0 + BEYOND) > best:  # else no third banana could make up for it
                    onward = BEYOND
                    for third in range(count):
                        if min(distances[first, third], distances[second, third]) > SAME_BANANA:
                            turn = turn_between(bearings[first, second], bearings[second, third])
                            onward = max(onward, leg_discount(distances[second, third], turn) * (1.0 + BEYOND))
                    best = max(best, to_second * (1.0 + onward))
        values[first] = leg_discount(bananas[first, DISTANCE], bearing) * (1.0 + best)
    return values
