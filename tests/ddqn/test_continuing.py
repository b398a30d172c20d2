"""A run in pieces learns as an uncut one does, and settings that change between the pieces are obeyed."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from sb3_banana import DoubleDQN, Rainbow
from tests.ddqn.toys import Scripted, assert_same_state

ALGORITHMS = pytest.mark.parametrize("algorithm", [DoubleDQN, Rainbow])


def make(algorithm=DoubleDQN, env=None, **settings):
    settings = {"policy_kwargs": {"net_arch": [4]}, "batch_size": 4, "learning_starts": 4, "seed": 0, **settings}
    settings = settings if "exploration_fraction" in settings else {"exploration_decay": 0.9, **settings}
    return algorithm("MlpPolicy", env or Scripted(), **settings)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (DoubleDQN, {}),
        (DoubleDQN, {"train_freq": 12, "gradient_steps": -1, "target_update_interval": 7}),
        (DoubleDQN, {"train_freq": (2, "episode")}),
        (Rainbow, {"v_max": 1000, "priority_beta": 1.0}),
    ],
)
def test_an_episode_a_call_gives_the_weights_of_one_long_call(algorithm, settings, fused):
    def run(calls, episodes):
        model = make(algorithm, Scripted(3, [13.0], threshold=13), fused=fused, **settings)
        for _ in range(calls):
            model.learn(10_000, StopTrainingOnMaxEpisodes(episodes), reset_num_timesteps=False)
        return model

    count = 101 if fused and not settings else 13
    pieces, uncut = run(count, 1), run(1, count)
    assert (pieces.num_timesteps, pieces._episode_num, pieces.replay_buffer.size()) == (3 * count, count, 3 * count)
    assert pieces.exploration_rate == pytest.approx(max(0.9**count, 0.01))
    assert pieces.solved_episode == (100 if count > 100 else None)
    assert pieces._n_updates == uncut._n_updates > 0
    assert_same_state(pieces, uncut, exactly=True)


@ALGORITHMS
@pytest.mark.filterwarnings("error")
def test_a_decay_carries_on_through_calls_of_learn_until_it_is_restarted(algorithm):
    model = make(algorithm, **({"n_atoms": 1} if algorithm is Rainbow else {}))
    assert model.learn(20).learn(20).learn(20).exploration_rate == pytest.approx(0.9**12)
    model.restart_exploration()
    assert model.learn(20).exploration_rate == pytest.approx(0.9**4)


def test_a_linear_schedule_starts_again_with_each_run_as_in_sb3():
    rates = []
    model = make(exploration_fraction=0.5).learn(20)
    model.learn(20, lambda *_: rates.append(model.exploration_rate) or True)
    assert (rates[0], rates[-1]) == (1, 0.01)


def test_a_loaded_model_refills_its_buffer_also_when_the_step_count_restarts(tmp_path):
    make().learn(100).save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model", Scripted()).learn(400)._n_updates == 24 + 300 // 4 + 1


def by_keyword(model, path, changes):
    return type(model).load(path, Scripted(), **changes)


def by_custom_objects(model, path, changes):
    return type(model).load(path, Scripted(), custom_objects=changes)


def by_attribute(model, path, changes):
    vars(model).update(changes)
    return model


@ALGORITHMS
@pytest.mark.parametrize("change", [by_keyword, by_custom_objects, by_attribute])
@pytest.mark.parametrize(
    ("settings", "changes", "first", "last"),
    [
        ({}, {}, 0.9**20, 0.9**24),
        ({}, {"exploration_initial_eps": 1.0}, 0.9**20, 0.9**24),  # the saved value, and so no change
        ({}, {"exploration_initial_eps": 0.3}, 0.3, 0.3 * 0.9**4),
        ({}, {"exploration_final_eps": 0.5}, 0.5, 0.5),
        ({"exploration_final_eps": 0.5}, {"exploration_final_eps": 0.0}, 0.5, 0.5 * 0.9**4),
        ({"exploration_fraction": 0.4}, {"exploration_initial_eps": 0.31}, 0.31, 0.16),  # half of its 40 steps
        ({"exploration_fraction": 0.4}, {"exploration_final_eps": 0.2}, 0.2, 0.2),
    ],
)
def test_epsilon_goes_on_from_a_new_start_or_floor(algorithm, change, settings, changes, first, last, tmp_path):
    model = make(algorithm, gradient_steps=0, **settings).learn(100)
    model.save(tmp_path / "model")
    model, rates = change(model, tmp_path / "model", changes), []
    model.learn(20, lambda *_: rates.append(model.exploration_rate) or True, reset_num_timesteps=False)
    assert (rates[0], model.exploration_rate) == pytest.approx((first, last))


def test_a_zip_of_sb3s_dqn_takes_a_new_epsilon(tmp_path):
    DQN("MlpPolicy", Scripted(), exploration_fraction=0.4, buffer_size=100).learn(100).save(tmp_path / "stock")
    model = DoubleDQN.load(tmp_path / "stock", Scripted(), exploration_initial_eps=0.45)
    assert model.learn(20, reset_num_timesteps=False).exploration_rate == pytest.approx((0.45 + 0.05) / 2)


def test_a_model_of_format_1_takes_a_new_epsilon_and_predict_with():
    path = Path(__file__).parents[1] / "formats/1/ddqn.zip"
    assert (DoubleDQN.load(path).exploration_rate, DoubleDQN.load(path).predict_with) == (1.0, "online")
    assert DoubleDQN.load(path, exploration_initial_eps=0.3).exploration_rate == 0.3
    assert DoubleDQN.load(path, exploration_rate=0.0).exploration_rate == 0  # for playing, the floor does not apply
    assert DoubleDQN.load(path, custom_objects={"predict_with": "target"}).predict_with == "target"
    assert [DoubleDQN.load(path, custom_objects=new).gap_penalty for new in ({}, {"gap_penalty": 0.5})] == [0, 0.5]


@pytest.mark.parametrize("reset", [True, False])
def test_an_imported_model_of_format_1_is_treated_as_trained(reset):
    model = DoubleDQN.load(Path(__file__).parents[1] / "formats/1/imported.zip", "Banana-v0")
    model.learn(600, reset_num_timesteps=reset)
    assert (model.predict_with, model.exploration_rate) == ("target", 0)
    assert model._n_updates == 300 // 4 + 1  # the first half only fills the buffer


def test_a_model_whose_buffer_would_not_fit_still_plays(tmp_path):
    make().save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", Scripted(), buffer_size=10**15)
    assert model.predict(np.zeros(2, np.float32))[0] in (0, 1)
    with pytest.raises(ValueError, match="needs 16,000,000"):
        model.learn(1)
