"""The sum tree and prioritized sampling, against slow and obvious twins."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_banana.rainbow.priorities import MIN_PRIORITY, priorities_of, samples_at
from sb3_banana.rainbow.sum_tree import SumTree

SPACES = spaces.Box(-1e6, 1e6, (2,)), spaces.Discrete(3)


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def sample_by_priority(buffer, batch_size, *, alpha, beta, gamma):
    return samples_at(buffer, *priorities_of(buffer, alpha).draw(batch_size, beta), gamma, None)


def add_rows(buffer, count):
    observations, zeros = np.zeros((buffer.n_envs, 2)), np.zeros(buffer.n_envs)
    for _ in range(count):
        buffer.add(observations, observations, zeros, zeros, zeros, [{}] * buffer.n_envs)
    return buffer


@pytest.mark.parametrize("size", [1, 2, 7, 64, 65, 300])
def test_the_sum_tree_agrees_with_a_cumulative_sum_under_random_operations(size):
    generator = np.random.default_rng(size)
    tree, twin = SumTree(size), np.zeros(size)
    for _ in range(100):
        indices = generator.integers(size, size=generator.integers(1, 9))
        weights = generator.integers(4, size=len(indices)) / 4  # with zeros, and with sums that do not round
        tree.set(indices, weights)
        for index, weight in zip(indices, weights, strict=True):
            twin[index] = weight
        assert tree.weights.tolist() == twin.tolist() and tree.total == twin.sum()
        if twin.any():
            fractions = np.append(generator.random(20), 0.0)
            expected = np.searchsorted(twin.cumsum(), fractions * twin.sum(), side="right")
            assert tree.find(fractions).tolist() == expected.tolist()


def test_neither_end_of_the_range_finds_an_empty_slot():
    tree = SumTree(9)
    tree.set(np.array([2, 3, 4]), np.array([0.1, 0.2, 0.3]))
    assert tree.find(np.array([0.0, np.nextafter(1, 0), 1.0])).tolist() == [2, 4, 4]


def test_a_huge_weight_leaves_no_rounding_error_behind():
    tree = SumTree(4)
    for weights in ([1e-9, 1e20], [1e-9, 0.0]):
        tree.set(np.array([0, 1]), np.array(weights))
    assert tree.total == 1e-9


@pytest.mark.parametrize(
    ("indices", "weights"),
    [([0, 5], [1, 1]), ([0, -1], [1, 1]), ([0, 1], [1, -1]), ([0, 1], [1, np.nan]), ([0, 1], [1])],
)
def test_a_bad_update_is_refused_whole(indices, weights):
    tree = SumTree(5)
    with pytest.raises((IndexError, ValueError)):
        tree.set(np.array(indices), np.array(weights, float))
    with pytest.raises(ValueError, match="nothing to draw"):
        tree.find(np.array([0.5]))


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0])
def test_transitions_are_drawn_in_proportion_to_their_error_to_the_alpha(alpha):
    priorities = priorities_of(add_rows(ReplayBuffer(20, *SPACES, n_envs=2), 3), alpha)
    errors = np.array([1.0, -4.0, 9.0, 0.25, 0.0, 16.0])
    priorities.update(np.arange(6), errors)
    draws = np.array([priorities.draw(8, 1.0)[0] for _ in range(2000)])
    expected = np.append((abs(errors) + MIN_PRIORITY) ** alpha, np.zeros(14))
    for half in (draws[:, :4], draws[:, 4:]):  # mirror=True needs each half of a batch to be a fair sample
        frequencies = np.bincount(half.ravel(), minlength=20) / half.size
        np.testing.assert_allclose(frequencies, expected / expected.sum(), atol=0.015)
        assert not frequencies[6:].any()


@pytest.mark.parametrize(("beta", "expected"), [(0.0, [1, 1, 1]), (0.5, [1, 2**-0.5, 0.5]), (1.0, [1, 0.5, 0.25])])
def test_importance_weights_undo_the_priorities_as_beta_reaches_one(beta, expected):
    buffer = add_rows(ReplayBuffer(8, *SPACES), 3)
    priorities_of(buffer, 0.5).update(np.arange(3), np.array([1.0, 4.0, 16.0]))  # drawn as 1 : 2 : 4
    batch = sample_by_priority(buffer, 14, alpha=0.5, beta=beta, gamma=0.9)
    np.testing.assert_allclose(batch.weights, np.array(expected)[batch.indices, None], rtol=1e-5)


def test_new_rows_get_the_highest_priority_so_far_also_where_they_overwrite():
    buffer = add_rows(ReplayBuffer(6, *SPACES, n_envs=2), 2)
    priorities_of(buffer, 1.0).update(np.arange(4), np.array([7.0, 2.0, 3.0, 4.0]))
    priorities_of(buffer, 1.0).update(np.array([0]), np.array([1.0]))
    add_rows(buffer, 2)
    np.testing.assert_allclose(priorities_of(buffer, 1.0).tree.weights, [7, 7, 3, 4, 7, 7], rtol=1e-5)


def test_priorities_are_pickled_and_start_afresh_for_another_alpha_or_an_emptied_buffer():
    buffer = add_rows(ReplayBuffer(3, *SPACES), 3)
    priorities_of(buffer, 1.0).update(np.arange(3), np.array([2.0, 3.0, 4.0]))
    copy = pickle.loads(pickle.dumps(buffer))
    np.testing.assert_allclose(priorities_of(copy, 1.0).tree.weights, [2, 3, 4], rtol=1e-5)
    assert priorities_of(copy, 0.5).tree.weights.tolist() == [1, 1, 1]
    buffer.reset()
    assert priorities_of(add_rows(buffer, 1), 1.0).tree.weights.tolist() == [1, 0, 0]


@pytest.mark.parametrize(("n_envs", "n_steps"), [(1, 1), (1, 3), (3, 1), (3, 3), (2, 5)])
def test_prioritized_n_step_samples_match_a_list_of_all_steps_under_random_operations(n_envs, n_steps):
    generator, n_rows, gamma = np.random.default_rng(n_envs + n_steps), 7, 0.9
    buffer = NStepReplayBuffer(n_rows * n_envs, *SPACES, n_envs=n_envs, n_steps=n_steps, gamma=gamma)
    history, priority, highest = [], {}, 1.0  # an observation is (time, env)
    for _ in range(40):
        for _ in range(generator.integers(1, 4)):
            time, ends = len(history), generator.choice(["", "terminated", "truncated"], n_envs, p=[0.7, 0.15, 0.15])
            actions, rewards = generator.integers(3, size=n_envs), generator.normal(size=n_envs)
            observations = np.array([[time, env] for env in range(n_envs)])
            infos = [{"TimeLimit.truncated": end == "truncated"} for end in ends]
            buffer.add(observations, observations + 0.5, actions, rewards, ends != "", infos)
            history.append((actions, rewards, ends))
            priority |= {(time, env): highest for env in range(n_envs)}

        batch = sample_by_priority(buffer, 6, alpha=1.0, beta=1.0, gamma=gamma)
        drawn = [tuple(observation) for observation in batch.observations.int().tolist()]
        for i, (time, env) in enumerate(drawn):
            assert time >= len(history) - n_rows
            total = 0.0
            for last in range(time, min(time + n_steps, len(history))):
                total += gamma ** (last - time) * history[last][1][env]
                if history[last][2][env]:
                    break
            assert batch.actions[i].item() == history[time][0][env]
            assert batch.next_observations[i].tolist() == [last + 0.5, env + 0.5]
            assert batch.rewards[i].item() == pytest.approx(total, abs=1e-5)
            assert batch.discounts[i].item() == pytest.approx(gamma ** (last - time + 1))
            assert batch.dones[i].item() == (history[last][2][env] == "terminated")
            assert batch.weights[i].item() == pytest.approx(min(map(priority.get, drawn)) / priority[time, env])

        errors = generator.normal(size=6)
        buffer.priorities.update(batch.indices, errors)
        priority |= zip(drawn, abs(errors) + MIN_PRIORITY, strict=True)
        highest = max(highest, *(abs(errors) + MIN_PRIORITY))
