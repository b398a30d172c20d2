"""The simulator against numbers that the real player printed in public notebooks.

Sources: numblr/drlnd-banananav (Report.ipynb) for seed 0, and youdar/Udacity-p1_navigation for seed 1.
"""

import gymnasium as gym
import numpy as np
import pytest

import sb3_banana  # noqa: F401
from sb3_banana.sim.scene import HEADING, X, Y, Z
from sb3_banana.sim.unity_random import next_word, seeded_generator


def rays(text):
    """ "Y0.5 M0" as the player's values: four flags and a distance for each ray."""
    return [value for ray in text.split() for value in (*np.eye(4)["YWBM".index(ray[0])], float(ray[1:]))]


FIRST_RESETS = {
    0: "Y0.84408134 B0.07484720 W0.25755000 Y0.74177343 W0.25854847 B0.09355672 W0.31969345",
    1: "W0.27946243 W0.74556106 B0.48277503 W0.30341193 B0.46494457 B0.08466676 W0.95967758",
}
# Action, forward velocity, the first three rays
FIRST_STEPS = [
    (1, -7.81049442, "Y0.34574997 B0.08556978 W0.26330134"),
    (1, -10.5166626, "Y0.33389047 B0.10400748 W0.27372321"),
    (1, -11.6585550, "Y0.34129390 B0.12545672 W0.28594479"),
    (1, -12.1403875, "Y0.34979272 B0.14892501 W0.29892591"),
    (1, -12.3437004, "M0 B0.17344774 W0.31222752"),
    (0, 1.67893946, "M0 B0.17922148 W0.31535548"),
    (0, 8.37670422, "M0 B0.16646689 W0.30844563"),
    (0, 10.7555799, "Y0.34888104 B0.14653453 W0.29764715"),
]


@pytest.mark.parametrize("seed", FIRST_RESETS)
def test_the_first_observation_is_the_real_players(seed):
    observation, _ = gym.make("Banana-v0").reset(seed=seed)
    np.testing.assert_allclose(observation, [*rays(FIRST_RESETS[seed]), 0, 0], atol=1e-6, rtol=0)


def test_the_first_eight_steps_are_the_real_players():
    env = gym.make("Banana-v0")
    env.reset(seed=0)
    for action, velocity, first_rays in FIRST_STEPS:
        observation, reward, *_ = env.step(action)
        expected = [*rays(first_rays), 0, velocity, 0]
        np.testing.assert_allclose([*observation[:15], *observation[35:], reward], expected, atol=1e-5, rtol=0)


def test_the_generator_is_unitys():
    generator = seeded_generator(0)
    assert [next_word(generator) for _ in range(3)] == [1900725526, 1900725046, 559298752]


def test_the_layout_is_drawn_in_the_players_order():
    env = gym.make("Banana-v0")
    env.reset(seed=0)
    world = env.unwrapped.world
    assert world.agent[[X, Y, Z, HEADING]] == pytest.approx([-36.403916, 2, 5.443903, 328], abs=1e-4)
    assert world.bananas[0, [X, Z, HEADING]] == pytest.approx([-23.985630, 17.547126, 126.0444], abs=1e-4)
    assert world.bananas[30, [X, Z, HEADING]] == pytest.approx([22.834919, 19.431443, 99.2860], abs=1e-4)
