"""The facts of the Banana scene, as read from the real player. None is tuned to scores.

y is up. A heading is in degrees, clockwise from above: in (x, z), forward is (sin, cos) and right is (cos, -sin).
A *tick* is one physics step, and a *step* is one decision.
"""

from enum import IntEnum


class Action(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    LEFT = 2
    RIGHT = 3


# Time
TICK_SECONDS = 0.02
TICKS_PER_STEP = 5
STEP_SECONDS = TICK_SECONDS * TICKS_PER_STEP
EPISODE_STEPS = 300

# Engine
GRAVITY = 9.81
FRICTION = 1.2  # PhysX applies Unity's default of 0.6 at each of two anchor points
CONTACT_GAP = 0.02  # both colliders have a contact offset of 0.01

# Arena
FLOOR_HEIGHT = 0.5
WALL = 49.5  # the inner faces are at plus and minus this, in x and in z
SPAWN_RANGE = 45.0

# Agent: a cube
AGENT_HALF_SIDE = 0.5
AGENT_MASS = 10.0
AGENT_DRAG = 0.5
AGENT_START_HEIGHT = 2.0
AGENT_REST_HEIGHT = FLOOR_HEIGHT + AGENT_HALF_SIDE
THRUST_PER_TICK = 2.0
TURN_PER_TICK = 6.0
BRAKE_SPEED = 5.0
BRAKE = 0.85
SPEED_LIMIT = 13.0  # thrust, brake and drag balance at 12.49 in the air, and a falling banana can add a little

# Bananas: boxes, the yellow ones first
N_YELLOW = 30
N_BANANAS = 60
BANANA_HALF_LENGTH = 2.900917 / 2
BANANA_HALF_WIDTH = 1.085982 / 2
BANANA_HALF_HEIGHT = 1.087845 / 2
BANANA_BOX_RISE = 0.145046  # from a banana's origin up to the centre of its box
BANANA_MASS = 5.0
BANANA_DRAG = 0.25
BANANA_START_HEIGHT = 1.0
BANANA_REST_HEIGHT = FLOOR_HEIGHT + BANANA_HALF_HEIGHT - BANANA_BOX_RISE
RESPAWN_RISE = 3.0

# Observation: five values for each ray, then the velocity
RAY_BEARINGS = (70.0, 0.0, -70.0, 45.0, -45.0, 20.0, -20.0)  # degrees to the right of straight ahead
RAY_LENGTH = 50.0
RAY_RADIUS = 0.5
YELLOW_SLOT, WALL_SLOT, BLUE_SLOT, MISS_SLOT, DISTANCE_SLOT = range(5)
RAY_SLOTS = 5
RIGHT_SPEED_INDEX = len(RAY_BEARINGS) * RAY_SLOTS
FORWARD_SPEED_INDEX = RIGHT_SPEED_INDEX + 1
OBSERVATION_SIZE = FORWARD_SPEED_INDEX + 1

# The state of a body, the agent or a banana, is one row of numbers. SIN and COS are those of HEADING.
X, Y, Z, VX, VY, VZ, HEADING, SIN, COS = range(9)
BODY_SIZE = 9
