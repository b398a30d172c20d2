import gymnasium as gym
import numpy as np
import pytest

from sb3_banana.envs.banana import ray_space
from sb3_banana.envs.memory import BananaMemory, features, routes
from sb3_banana.envs.memory.features import CLOSENESS, COSINE, NEAREST_YELLOW, OFFSET, SINE
from sb3_banana.sim import physics, scene
from sb3_banana.sim.scene import COS, HEADING, SIN, Action, X, Z
from tests.sim.test_physics import empty_floor, place


def chase(observation):
    """Heads for the first of the remembered yellow bananas."""
    best = observation[NEAREST_YELLOW:]
    if best[CLOSENESS] > 0 and best[COSINE] > 0 and (abs(best[SINE]) < 0.27 or abs(best[OFFSET]) < 0.3):
        return Action.FORWARD
    return Action.RIGHT if best[SINE] >= 0 else Action.LEFT


def seen_from(agent, points):
    dx, dz = (np.atleast_2d(points) - agent[[X, Z]]).T
    return np.c_[dx * agent[COS] - dz * agent[SIN], dx * agent[SIN] + dz * agent[COS]]


@pytest.mark.parametrize("options", [{}, {"bite_slowdown": False, "wall_friction": False}], ids=["default", "smooth"])
def test_the_map_follows_the_simulators_truth_over_whole_episodes(options):
    env = gym.make("BananaMemory-v0", **options)
    world, errors, centre_errors, score = env.unwrapped.world, [], [], 0
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        for _ in range(300):
            observation, reward, *_ = env.step(chase(observation))
            score += reward / 8
            marks, truth = env.get_wrapper_attr("remembered")(), seen_from(world.agent, world.bananas[:, [X, Z]])
            distances = np.linalg.norm(marks[:, None, :2] - truth, axis=2)
            same_colour = (marks[:, 2:] > 0) == (np.arange(60) < 30)
            errors += np.where(same_colour, distances, np.inf).min(axis=1).tolist()
        centre = observation[features.CENTRE : features.CENTRE + 2] * scene.WALL
        centre_errors.append(np.linalg.norm(centre - seen_from(world.agent, [0, 0])))
    assert score > 16 and len(errors) > 8 * 300 * 20
    assert np.median(errors) < 1.1  # from the banana's centre; its tips are 1.45 away
    assert np.mean(np.array(errors) < 3) > 0.99
    assert max(centre_errors) < 1.5


@pytest.mark.parametrize("seed", range(4))
def test_the_pose_does_not_creep_while_the_agent_pushes_against_a_wall(seed):
    env = gym.make("BananaMemory-v0")
    env.reset(seed=seed)
    agent = env.unwrapped.world.agent
    start = agent.copy()
    for _ in range(300):
        env.step(Action.FORWARD)
    assert abs(agent[[X, Z]]).max() > scene.WALL - 1
    assert np.linalg.norm(env.get_wrapper_attr("pose")[[X, Z]] - seen_from(start, agent[[X, Z]])) < 1


class Replay(gym.Env):
    """Has no simulator behind it, only what a player would have sent."""

    observation_space, action_space = ray_space(), gym.spaces.Discrete(4)

    def __init__(self, first, steps):
        self.first, self.steps = first, iter(steps)

    def reset(self, **_):
        return self.first, {}

    def step(self, action):
        return *next(self.steps), False, False, {}


def test_recorded_observations_actions_and_rewards_give_the_same_output():
    live, plain = gym.make("BananaMemory-v0"), gym.make("Banana-v0")
    live.reset(seed=9)
    live.step(0)  # an earlier episode must leave no trace
    outputs, actions = [live.reset(seed=3)[0]], []
    for _ in range(300):
        actions.append(chase(outputs[-1]))
        outputs.append(live.step(actions[-1])[0])
    replayed = BananaMemory(Replay(plain.reset(seed=3)[0], [plain.step(action)[:2] for action in actions]))
    np.testing.assert_array_equal([replayed.reset()[0], *(replayed.step(action)[0] for action in actions)], outputs)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0"])
def test_mirrored_play_in_a_mirrored_layout_gives_mirrored_observations(env_id, seed):
    guide, env, twin = gym.make("BananaMemory-v0"), gym.make(env_id), gym.make(env_id)
    order, signs, actions = env.get_wrapper_attr("mirror_symmetry")
    advice, *_ = (each.reset(seed=seed)[0] for each in (guide, env, twin))
    worlds = [each.unwrapped.world for each in (guide, env, twin)]
    for body in (worlds[2].agent, *worlds[2].bananas):
        body[X] *= -1
        physics.face(body, -body[HEADING])
    for _ in range(300):
        action = chase(advice)
        advice = guide.step(action)[0]
        (observation, reward, *_), (mirrored, mirrored_reward, *_) = env.step(action), twin.step(actions[action])
        np.testing.assert_allclose(mirrored, observation[order] * signs, atol=1e-4)
        assert mirrored_reward == reward
        for world in worlds:  # an eaten banana drops in at a place that is not mirrored, so keep it out of sight
            world.bananas[world.bananas[:, scene.Y] > 2, scene.Y] = 1000
    assert worlds[1].yellow_eaten > 5


@pytest.fixture
def facing_one_banana():
    env = gym.make("BananaMemory-v0")
    env.reset(seed=0)
    world, empty = env.unwrapped.world, empty_floor()
    world.agent[:], world.bananas[:] = empty.agent, empty.bananas
    world.agent[scene.Y] = scene.AGENT_START_HEIGHT
    place(world, 0, 0, 20)
    env.step(Action.FORWARD)
    return env, env.get_wrapper_attr("remembered")


def test_a_banana_is_remembered_behind_the_agent_and_forgotten_when_eaten(facing_one_banana):
    env, remembered = facing_one_banana
    observation = [env.step(Action.RIGHT)[0] for _ in range(6)][-1]
    assert not observation[scene.YELLOW_SLOT : 35 : 5].any()
    assert remembered() == pytest.approx(np.array([[0, env.unwrapped.world.agent[Z] - 20, 1]]), abs=0.3)
    assert observation[NEAREST_YELLOW + COSINE] == pytest.approx(-1)
    assert observation[features.LANES : features.CENTRE].argmax() == 6
    assert observation[features.PREVIOUS_ACTION : NEAREST_YELLOW].tolist() == [0, 0, 0, 1]
    assert observation[features.TURNS_IN_A_ROW] == 1.5
    while env.step(Action.BACKWARD)[1] == 0:
        assert len(remembered()) == 1
    assert len(remembered()) == 0


def test_a_mark_that_a_ray_passes_through_is_forgotten(facing_one_banana):
    env, remembered = facing_one_banana
    assert len(remembered()) == 1
    place(env.unwrapped.world, 0, -45, -45)
    env.step(Action.FORWARD)
    assert len(remembered()) == 0


def test_route_values_match_a_search_of_all_routes():
    rng = np.random.default_rng(0)
    for count in (1, 2, 5, 10):
        points = rng.uniform(-20, 20, (count, 2))

        def value(here, heading, eaten, points=points):
            options = {}
            for index, point in enumerate(points):
                if len(eaten) < 3 and all(np.hypot(*(point - other)) > routes.SAME_BANANA for other in eaten):
                    bearing = np.arctan2(*(point - here))
                    discount = routes.leg_discount(np.hypot(*(point - here)), np.arccos(np.cos(bearing - heading)))
                    options[index] = discount * (1 + max([routes.BEYOND, *value(point, bearing, [*eaten, point])]))
            return list(options.values())

        found = routes.route_values(np.c_[points, np.hypot(*points.T)])
        np.testing.assert_allclose(found, value(np.zeros(2), 0.0, []))


def test_another_observation_is_refused():
    with pytest.raises(ValueError, match="37 values"):
        BananaMemory(gym.make("CartPole-v1"))
