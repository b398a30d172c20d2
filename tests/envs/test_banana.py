"""What Gymnasium and SB3 expect of the environments, on the simulator."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_banana.sim.world import World

VECTOR_ENVS = pytest.mark.parametrize("env_id", ["Banana-v0", "BananaMemory-v0"])


def play(env, steps, seed=0):
    actions = np.random.default_rng(seed).choice(4, steps, p=[0.6, 0.1, 0.1, 0.2])
    return [env.step(action) for action in actions]


@VECTOR_ENVS
def test_both_checkers_pass_without_a_warning(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gymnasium_check(gym.make(env_id).unwrapped)
        sb3_check(gym.make(env_id))
    assert gym.spec(env_id).reward_threshold == 13


def test_step_300_is_a_truncation_with_its_true_observation():
    env, world = gym.make("Banana-v0"), World()
    assert env.reset(seed=4)[1] == {"backend": "simulator"}
    world.reset(4)
    steps = [env.step(action) for action in [0, 0, 0, 0, 3] * 60]
    score = sum(world.step(action) for action in [0, 0, 0, 0, 3] * 60)
    assert [step[2:4] for step in steps] == [(False, False)] * 299 + [(False, True)]
    np.testing.assert_array_equal(steps[-1][0], world.observe())
    assert steps[-1][4]["yellow"] - steps[-1][4]["blue"] == score == sum(step[1] for step in steps)
    with pytest.raises(gym.error.ResetNeeded, match="call reset"):
        env.step(0)


@pytest.mark.parametrize(("max_episode_steps", "length"), [(50, 50), (600, 300), (-1, 300)])
def test_max_episode_steps_only_shortens(max_episode_steps, length):
    env = gym.make("Banana-v0", max_episode_steps=max_episode_steps)
    env.reset()
    assert [step[3] for step in play(env, length)] == [False] * (length - 1) + [True]
    assert env.unwrapped.episode_limit == 300


@VECTOR_ENVS
def test_observations_stay_within_their_bounds(env_id):
    env = gym.make(env_id)
    for seed in range(15):
        observations = [env.reset(seed=seed)[0], *(env.step(0)[0] for _ in range(9))]  # fastest while falling
        observations += [step[0] for step in play(env, 290, seed)]
        assert all(map(env.observation_space.contains, observations))


@pytest.mark.parametrize("seed", [2**31, 2**32 - 1, 2**32 + 5, 2**70, np.uint32(7)])
def test_any_seed_works_by_its_low_32_bits(seed):
    env = gym.make("Banana-v0")
    np.testing.assert_array_equal(env.reset(seed=seed)[0], env.reset(seed=int(seed) % 2**32)[0])


def test_unseeded_envs_differ_and_so_do_episodes():
    first, second = gym.make("Banana-v0"), gym.make("Banana-v0")
    assert len({env.reset()[0].tobytes() for env in (first, second, first)}) == 3


@VECTOR_ENVS
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_in_mid_episode_plays_on_alike(env_id, duplicate):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=1)
    play(env, 100)
    twin = duplicate(env)
    np.testing.assert_equal(play(twin, 200), play(env, 200))
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


@VECTOR_ENVS
@pytest.mark.parametrize("action", [4, -1, 1.5, "left", None, np.array([0, 1])], ids=repr)
def test_a_bad_action_is_refused_with_the_good_ones(env_id, action):
    env = gym.make(env_id, disable_env_checker=True)
    env.reset()
    with pytest.raises(ValueError, match=r"0 to 3 \(0 forward, 1 backward, 2 left, 3 right\)") as error:
        env.step(action)
    assert repr(action) in str(error.value)


def test_a_step_before_reset_is_refused():
    with pytest.raises(gym.error.ResetNeeded, match="call reset"):
        gym.make("Banana-v0").unwrapped.step(0)


@VECTOR_ENVS
@pytest.mark.parametrize(
    ("options", "message"),
    [({"no_graphics": True}, "no_graphics.*It has: .*executable"), ({"wall_friction": "no"}, "True or False")],
)
def test_bad_options_are_refused(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **options)


def test_the_env_can_be_named_without_an_import_and_loads_no_torch():
    script = (
        "import sys, gymnasium as g; g.make('sb3_banana:Banana-v0').reset(); print({'torch', 'grpc'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
