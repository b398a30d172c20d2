"""Scores choose gamma and the weight decay, and a scout looks for rewards."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from benchmarks.hard_tasks import DeepSea
from sb3_banana import DoubleDQN, make_model
from sb3_banana.recipe import novelty, race
from sb3_banana.recipe.siblings import learned_state
from sb3_banana.recipe.team import SCOUT
from tests.ddqn.toys import Scripted, assert_same_state
from tests.recipe.test_any_call import QUICK, Signs, Table

# Take 1 now, or walk on for three steps and get 2. Only a gamma above 0.8 makes that worth it.
PATIENCE = [[np.zeros(4), np.eye(5)[state + 1, :4]] for state in range(4)], [[1, 0], [0, 0], [0, 0], [0, 2]]


@pytest.fixture
def short_race(monkeypatch):
    """The entrant that ties would favour is the short-sighted one here."""
    entrants = ({"gamma": 0.5, "weight_decay": 0.3}, {"gamma": 0.6, "weight_decay": 0.2}, race.ENTRANTS[0])
    for name, value in {"ENTRANTS": entrants, "FIRST_DROP": 900, "LAST_DROP": 1200, "JUDGE_EVERY": 300}.items():
        monkeypatch.setattr(race, name, value)


def test_a_later_entrant_passes_an_earlier_one_only_by_more_than_luck():
    def trials(*scores):
        return [(100, score) for score in scores]

    assert race.ranking({0: trials(0, 5, 10), 1: trials(6, 7, 8), 2: trials(20, 21, 22)}, 100, 0) == [2, 0, 1]
    assert race.ranking({0: trials(1, 1, 1), 1: trials(1, 1, 1), 2: trials(9, 9)}, 100, 0) == [0, 1, 2]
    assert race.ranking({0: [(1, 99)] * 9 + trials(1, 1, 1), 1: trials(2, 2, 2)}, 100, 0) == [1, 0]
    assert race.ranking({0: trials(0, 5, 10), 1: trials(6, 7, 8)}, 100, leader=1) == [1, 0]
    assert race.ranking({0: trials(0, 7, 14), 1: trials(6, 7, 8)}, 100, leader=1) == [0, 1]
    assert [race.losers([2, 1, 0], step) for step in (0, race.FIRST_DROP, race.LAST_DROP)] == [[], [1], [1, 0]]


@pytest.mark.parametrize("fused", [True, False])
def test_the_best_score_wins_and_the_model_keeps_its_own_objects(short_race, fused, capsys):
    model = make_model(Table(*PATIENCE), tau=0.1, verbose=1, fused=fused, **QUICK)
    network, optimizer = model.q_net, model.policy.optimizer
    model.learn(1600, log_interval=None)
    assert (model.gamma, model.replay_buffer.gamma, optimizer.param_groups[0]["weight_decay"]) == (0.992, 0.992, 0.02)
    assert network is model.q_net is model.policy.q_net and not model._team.siblings
    assert network(th.zeros(1))[0, 1].item() == pytest.approx(2 * 0.992**3, abs=0.1)
    assert capsys.readouterr().out.count("the scores have chosen gamma=0.992 and weight_decay=0.02") == 1


def test_a_new_leader_learns_the_same_with_a_callback_and_in_pieces(short_race):
    whole = make_model(Table(*PATIENCE), tau=0.1, **QUICK).learn(1200)
    pieces = make_model(Table(*PATIENCE), tau=0.1, **QUICK)
    for _ in range(3):
        pieces.learn(400, lambda *_: True, reset_num_timesteps=False)
    assert whole._team.leader != 0
    assert_same_state(whole, pieces, exactly=True)


def test_a_race_goes_on_after_loading(short_race, tmp_path):
    model = make_model(Table(*PATIENCE), tau=0.1, **QUICK).learn(600)
    model.save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", Table(*PATIENCE))
    loaded.save(tmp_path / "again")
    loaded = DoubleDQN.load(tmp_path / "again", Table(*PATIENCE))
    for number, sibling in model._team.siblings.items():
        np.testing.assert_equal(loaded._team.stored[number], sibling.run(model, learned_state, model))
    assert loaded.learn(1000).gamma == 0.992


@pytest.mark.parametrize("route", ["constructor", "load", "assignment"])
def test_a_given_setting_is_obeyed_and_not_raced(short_race, route, tmp_path):
    model = make_model(Table(*PATIENCE), **QUICK, **({"gamma": 0.4} if route == "constructor" else {})).learn(304)
    if route == "load":
        model.save(tmp_path / "model")
        model = DoubleDQN.load(tmp_path / "model", Table(*PATIENCE), gamma=0.4)
    if route == "assignment":
        model.gamma = 0.4
    model.learn(400)
    assert {sibling.run(model, lambda: model.gamma) for sibling in model._team.siblings.values()} == {0.4}
    assert model.gamma == 0.4 and model._team.raced == ["weight_decay"]


def test_an_own_loss_sees_each_entrants_gamma_and_an_own_train_ends_the_race(capsys):
    gammas = set()

    class OwnLoss(DoubleDQN):
        def _loss(self, *arguments):
            gammas.add(self.gamma)
            return super()._loss(*arguments)

    class OwnTrain(DoubleDQN):
        def train(self, *args, **kwargs):
            super().train(*args, **kwargs)

    make_model(Signs(), algorithm_class=OwnLoss, **QUICK).learn(216)
    assert gammas == {entrant["gamma"] for entrant in race.ENTRANTS}
    assert not make_model(Signs(), algorithm_class=OwnTrain, **QUICK).learn(216)._team.siblings
    assert "there is no race" in capsys.readouterr().err


def test_only_an_episodes_first_visit_is_paid_and_a_rare_one_more():
    keys, dones = np.array([[7, 7], [7, 8], [9, 7], [7, 7]]), np.array([[0, 0], [0, 0], [1, 0], [0, 0]])
    np.testing.assert_allclose(novelty.bonuses(keys, dones), [[3**-0.5, 3**-0.5], [0, 1], [1, 0], [3**-0.5, 0]], 1e-6)


class Corridor(DeepSea):
    """One random episode in 4,096 reaches its end."""

    SIDE = 12
    observation_space = type(DeepSea.observation_space)(0, 1, (SIDE, SIDE), np.int8)


def test_the_scout_finds_a_distant_reward_and_its_bonus_reaches_nothing_else():
    settings = QUICK | {"gamma": 0.99, "weight_decay": 0, "exploration_steps": 1, "tau": 0.05}
    model = make_model(Corridor(), **settings).learn(1000)
    assert SCOUT in model._team.siblings and model.replay_buffer.rewards.max() == 0
    assert model.q_net(model.replay_buffer.sample(100).observations).max() < 0.01
    assert max(score for _, score in model.learn(8000).episode_scores) == pytest.approx(0.99)


def test_there_is_no_scout_where_every_step_pays():
    assert SCOUT not in make_model(Signs(), **QUICK).learn(216)._team.siblings


@pytest.mark.parametrize(
    ("keys", "are_telling"), [(np.arange(6000), False), (np.arange(6000) // 9, True), (np.zeros(21_000), False)]
)
def test_the_scout_gives_up_where_all_is_new_or_nothing_is(keys, are_telling):
    buffer = make_model(Signs(), buffer_size=len(keys)).replay_buffer
    buffer.full, visits = True, novelty.Visits(buffer)
    visits.keys[:, 0] = keys
    assert visits.are_telling() == are_telling


def test_weights_that_the_user_sets_are_not_overtaken_and_a_winner_stays_chosen(short_race, tmp_path):
    model = make_model(Table(*PATIENCE), tau=0.1, **QUICK).learn(1000)
    model.save(tmp_path / "model")
    for each in (DoubleDQN.load(tmp_path / "model"), model):
        assert each._team.stored or each._team.siblings
        each.set_parameters(tmp_path / "model")
        assert not (each._team.stored or each._team.siblings)
    model.gamma = 0.9
    assert model.learn(8).weight_decay == 0.02


def test_a_space_that_is_too_large_is_refused_at_once():
    with pytest.raises(ValueError, match="100,000 discrete choices"):
        make_model(Scripted(observation_space=gym.spaces.Discrete(100_000)))
