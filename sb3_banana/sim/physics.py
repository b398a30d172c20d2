"""What moves in the scene: the layout at reset, and the ticks of one step. Bodies are changed in place."""

import math

import numpy as np

from sb3_banana.jit import compiled
from sb3_banana.sim import scene
from sb3_banana.sim.scene import COS, HEADING, SIN, VX, VY, VZ, Action, X, Y, Z
from sb3_banana.sim.unity_random import next_word, uniform

# Bodies whose centres are further apart than this, in x or in z, cannot touch.
REACH = (
    math.hypot(scene.BANANA_HALF_LENGTH, scene.BANANA_HALF_WIDTH)
    + math.hypot(scene.AGENT_HALF_SIDE, scene.AGENT_HALF_SIDE)
    + 2 * scene.CONTACT_GAP
)


@compiled
def face(body: np.ndarray, heading: float) -> None:
    body[HEADING] = heading % 360.0
    body[SIN] = math.sin(math.radians(body[HEADING]))
    body[COS] = math.cos(math.radians(body[HEADING]))


@compiled
def scatter(body: np.ndarray, height: float, generator: np.ndarray) -> None:
    body[X] = uniform(generator, -scene.SPAWN_RANGE, scene.SPAWN_RANGE)
    body[Y] = height
    body[Z] = uniform(generator, -scene.SPAWN_RANGE, scene.SPAWN_RANGE)


@compiled
def lay_out(agent: np.ndarray, bananas: np.ndarray, generator: np.ndarray) -> None:
    """Place everything anew, with the player's 186 draws in the player's order."""
    for _ in range(3):  # the player places the agent twice
        next_word(generator)
    for banana in bananas:
        scatter(banana, scene.BANANA_START_HEIGHT, generator)
        face(banana, uniform(generator, 0.0, 360.0))
        banana[VX] = banana[VY] = banana[VZ] = 0.0
    scatter(agent, scene.AGENT_START_HEIGHT, generator)
    face(agent, float(next_word(generator) % 360))
    agent[VX] = agent[VY] = agent[VZ] = 0.0


@compiled
def scale_velocity(body: np.ndarray, factor: float) -> None:
    body[VX] *= factor
    body[VY] *= factor
    body[VZ] *= factor


@compiled
def steer(agent: np.ndarray, action: int) -> None:
    """Turn, brake, thrust. The brake looks at the speed without this tick's thrust."""
    if action == Action.LEFT:
        face(agent, agent[HEADING] - scene.TURN_PER_TICK)
    elif action == Action.RIGHT:
        face(agent, agent[HEADING] + scene.TURN_PER_TICK)
    if agent[VX] ** 2 + agent[VY] ** 2 + agent[VZ] ** 2 > scene.BRAKE_SPEED**2:
        scale_velocity(agent, scene.BRAKE)
    if action == Action.FORWARD or action == Action.BACKWARD:
        thrust = scene.THRUST_PER_TICK if action == Action.FORWARD else -scene.THRUST_PER_TICK
        agent[VX] += thrust * agent[SIN]
        agent[VZ] += thrust * agent[COS]


@compiled
def fall(body: np.ndarray, drag: float, rest_height: float) -> None:
    """Gravity, drag and the floor, whose friction grows with the downward speed that it takes away."""
    body[VY] -= scene.GRAVITY * scene.TICK_SECONDS
    scale_velocity(body, 1.0 - drag * scene.TICK_SECONDS)
    if body[Y] + body[VY] * scene.TICK_SECONDS <= rest_height:
        speed = math.sqrt(body[VX] ** 2 + body[VZ] ** 2)
        lost = -body[VY] * scene.FRICTION
        scale_velocity(body, 1.0 - lost / speed if speed > lost else 0.0)
        body[Y], body[VY] = rest_height, 0.0


@compiled
def meet_wall(body: np.ndarray, axis: int, half_extent: float, friction: float) -> None:
    """Stop at the two walls across ``axis`` (X or Z), with no bounce and with friction along them."""
    into, along = (VX, VZ) if axis == X else (VZ, VX)
    limit = scene.WALL - half_extent
    body[axis] = min(max(body[axis], -limit), limit)  # a turn can swing a corner into the wall
    ahead = body[axis] + body[into] * scene.TICK_SECONDS
    if abs(ahead) > limit:
        removed = (abs(ahead) - limit) / scene.TICK_SECONDS
        body[into] -= math.copysign(removed, ahead)
        body[along] = math.copysign(max(abs(body[along]) - friction * removed, 0.0), body[along])


@compiled
def half_extent(body: np.ndarray, half_length: float, half_width: float, axis_x: float, axis_z: float) -> float:
    """Half the length of a box's shadow on a horizontal unit axis."""
    along = body[SIN] * axis_x + body[COS] * axis_z
    across = body[COS] * axis_x - body[SIN] * axis_z
    return half_length * abs(along) + half_width * abs(across)


@compiled
def meet_walls(body: np.ndarray, half_length: float, half_width: float, friction: float) -> None:
    if max(abs(body[X]), abs(body[Z])) > scene.WALL - REACH:
        meet_wall(body, X, half_extent(body, half_length, half_width, 1.0, 0.0), friction)
        meet_wall(body, Z, half_extent(body, half_length, half_width, 0.0, 1.0), friction)


@compiled
def separation(agent: np.ndarray, banana: np.ndarray) -> tuple[float, float, float]:
    """The widest gap between the two boxes over the separating axes (negative if they overlap), and that axis.

    The axis is (x, z), pointing from the agent to the banana. It is (0, 0) if one is on top of the other.
    """
    rise = banana[Y] + scene.BANANA_BOX_RISE - agent[Y]
    widest, normal_x, normal_z = abs(rise) - scene.AGENT_HALF_SIDE - scene.BANANA_HALF_HEIGHT, 0.0, 0.0
    for axis_x, axis_z in (
        (agent[SIN], agent[COS]),
        (agent[COS], -agent[SIN]),
        (banana[SIN], banana[COS]),
        (banana[COS], -banana[SIN]),
    ):
        offset = (banana[X] - agent[X]) * axis_x + (banana[Z] - agent[Z]) * axis_z
        gap = (
            abs(offset)
            - half_extent(agent, scene.AGENT_HALF_SIDE, scene.AGENT_HALF_SIDE, axis_x, axis_z)
            - half_extent(banana, scene.BANANA_HALF_LENGTH, scene.BANANA_HALF_WIDTH, axis_x, axis_z)
        )
        if gap > widest:
            side = math.copysign(1.0, offset)
            widest, normal_x, normal_z = gap, side * axis_x, side * axis_z
    return widest, normal_x, normal_z


@compiled
def collide(agent: np.ndarray, banana: np.ndarray, normal_x: float, normal_z: float) -> None:
    """An inelastic collision with friction, which the engine solves before the banana counts as eaten."""
    relative_x, relative_z = agent[VX] - banana[VX], agent[VZ] - banana[VZ]
    closing = max(relative_x * normal_x + relative_z * normal_z, 0.0)
    grip = scene.FRICTION * closing
    sliding = min(max(relative_x * normal_z - relative_z * normal_x, -grip), grip)
    change_x, change_z = closing * normal_x + sliding * normal_z, closing * normal_z - sliding * normal_x
    agent_share = scene.BANANA_MASS / (scene.AGENT_MASS + scene.BANANA_MASS)
    agent[VX] -= agent_share * change_x
    agent[VZ] -= agent_share * change_z
    banana[VX] += (1.0 - agent_share) * change_x
    banana[VZ] += (1.0 - agent_share) * change_z


@compiled
def move(body: np.ndarray) -> None:
    body[X] += body[VX] * scene.TICK_SECONDS
    body[Y] += body[VY] * scene.TICK_SECONDS
    body[Z] += body[VZ] * scene.TICK_SECONDS


@compiled
def advance(
    agent: np.ndarray, bananas: np.ndarray, generator: np.ndarray, action: int, bite_slowdown: bool, wall_friction: bool
) -> tuple[int, int]:
    """Play the ticks of one step, and return how many yellow and how many blue bananas were eaten."""
    yellow = blue = 0
    for _ in range(scene.TICKS_PER_STEP):
        steer(agent, action)
        fall(agent, scene.AGENT_DRAG, scene.AGENT_REST_HEIGHT)
        for index in range(len(bananas)):
            near = abs(bananas[index, X] - agent[X]) < REACH and abs(bananas[index, Z] - agent[Z]) < REACH
            resting = bananas[index, Y] == scene.BANANA_REST_HEIGHT and bananas[index, VX] == bananas[index, VZ] == 0.0
            if resting and not near:
                continue
            banana = bananas[index]
            gap, normal_x, normal_z = separation(agent, banana) if near else (math.inf, 0.0, 0.0)
            fall(banana, scene.BANANA_DRAG, scene.BANANA_REST_HEIGHT)
            meet_walls(banana, scene.BANANA_HALF_LENGTH, scene.BANANA_HALF_WIDTH, scene.FRICTION)
            move(banana)
            if gap < scene.CONTACT_GAP:
                if bite_slowdown:
                    collide(agent, banana, normal_x, normal_z)
                scatter(banana, banana[Y] + scene.RESPAWN_RISE, generator)
                yellow += index < scene.N_YELLOW
                blue += index >= scene.N_YELLOW
        meet_walls(agent, scene.AGENT_HALF_SIDE, scene.AGENT_HALF_SIDE, scene.FRICTION if wall_friction else 0.0)
        move(agent)
    return yellow, blue
