import json
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import RecurrentPPO
from torch import nn

from sb3_banana import evaluate, load_pretrained, make_env
from sb3_banana.agents.episodes import Episode
from sb3_banana.agents.models import q_values
from sb3_banana.analysis.statistics import t_interval
from sb3_banana.analysis.values import discounted_returns
from tests.analysis.samples import cli, record_actions, small_model, write_run
from tests.unity.stand_ins import launches, make_player

actions = pytest.fixture(record_actions, name="actions")


@pytest.fixture(scope="module")
def agent():
    return load_pretrained("ddqn")


def plain_loop(model, seeds):
    env, scores = make_env(model), []
    for seed in seeds:
        observation, state, done = env.reset(seed=seed)[0], None, False
        scores.append(0)
        while not done:
            action, state = model.predict(observation, state, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            scores[-1] += reward
            done = terminated or truncated
    return scores


@pytest.mark.parametrize("env_id", ["Banana-v0", "CartPole-v1"])
def test_scores_are_those_of_a_plain_predict_loop(agent, env_id):
    model = agent if env_id == "Banana-v0" else small_model(env_id)
    result = evaluate(model, 3, seed=5)
    assert result.scores == plain_loop(model, result.episode_seeds)
    assert result.mean == np.mean(result.scores)
    assert (result.yellow is None) == (env_id == "CartPole-v1")


def test_a_recurrent_agent_keeps_its_state_within_an_episode_only(actions):
    env = gym.make("Banana-v0", max_episode_steps=30)
    model = RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs={"net_arch": [], "lstm_hidden_size": 16})
    seeds = evaluate(model, 2).episode_seeds
    side_by_side = actions[0::2] + actions[1::2]
    actions.clear()
    plain_loop(model, seeds)
    assert side_by_side == actions and len(set(actions)) > 1


@pytest.mark.parametrize("convert", [int, float, np.int32, th.tensor, lambda action: [action]])
def test_a_function_may_give_its_action_in_any_usual_form(actions, convert):
    def act(observation):
        assert observation.shape == (37,)
        return convert(len(actions) % 4)

    evaluate(act, 2, max_episode_steps=3)
    assert actions == [0, 1, 2, 3, 0, 1]


def test_a_module_plays_in_evaluation_mode_and_is_left_as_it_was(agent):
    module = nn.Sequential(nn.Dropout(0.9), deepcopy(agent.playing_net.q_net)).train()
    module[1].eval()
    assert evaluate(module, 2).scores == evaluate(agent.playing_net, 2).scores == evaluate(agent, 2).scores
    assert (module.training, module[0].training, module[1].training) == (True, True, False)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda observation: np.ones(4), "must choose one action"),
        (lambda observation: 0.5, "must choose one action"),
        (lambda observation: None, "must choose one action"),
        (nn.Linear(8, 4), r"cannot take a batch of shape \(1, 37\)"),
        (nn.Linear(37, 2), "2 values.* 4 actions"),
        (nn.LSTM(37, 4), "one Q-value for each action"),
    ],
)
def test_an_agent_that_does_not_fit_is_told_why(wrong, message):
    with pytest.raises(ValueError, match=message):
        evaluate(wrong, 1)


def test_a_shorter_time_limit_still_counts_bananas(agent):
    result = evaluate(agent, 3, max_episode_steps=100)
    assert 0 < result.mean == pytest.approx(result.yellow - result.blue)


def test_values_are_those_of_the_states_that_were_visited(agent):
    result, env = evaluate(agent, 2, values=True, max_episode_steps=60), make_env(agent, max_episode_steps=60)
    values, returns = [], []
    for seed in result.episode_seeds:
        episode = Episode(env, seed)
        while not episode.over:
            values.append(q_values(agent, episode.observation))
            episode.step(values[-1].argmax())
        returns += list(discounted_returns(episode.rewards, agent.gamma, truncated=True))
    expected = np.max(values, axis=1).mean(), np.mean(returns)
    assert (result.predicted_value, result.discounted_return) == pytest.approx(expected, rel=1e-5)
    assert "predicted, and a discounted return of" in cli("evaluate", "ddqn", "-n", 1, "--values").stdout
    with pytest.raises(ValueError, match="Value estimates need"):
        evaluate(lambda observation: 0, values=True)


def test_a_sweep_is_reported_over_its_finished_seeds(agent, tmp_path):
    (tmp_path / "sweep.json").touch()
    for number, model in {10: agent, 2: small_model(), 3: agent}.items():
        model.save(write_run(tmp_path / f"seed{number}" / "ddqn" / "Banana-v0_1", [1]) / "Banana-v0.zip")
    (tmp_path / "seed10" / "finished").touch()
    with pytest.warns(UserWarning, match="unfinished: seed2, seed3"):
        good = evaluate(tmp_path, 2)
    assert good == evaluate(agent, 2)
    (tmp_path / "seed2" / "finished").touch()
    data = json.loads(cli("evaluate", tmp_path, "-n", 2, "--json").stdout)
    means = [run["mean"] for run in data["runs"].values()]
    assert list(data["runs"]) == ["2", "10"] and means[0] < means[1] == good.mean
    assert data["mean"] == np.mean(means) and data["interval"] == list(t_interval(means))
    text = cli("evaluate", tmp_path, "-n", 2).stdout
    assert f"Seed 10:    {good.mean:.2f}" in text and f"{data['mean']:.2f} (95% interval over seeds" in text


def test_an_episode_depends_only_on_the_seed_and_its_number(agent):
    long, short, other = (evaluate(agent, count, seed, 0.1) for count, seed in [(53, 1), (2, 1), (53, 2)])
    assert len(long.scores) == 53 and long.scores[:2] == short.scores
    assert not set(long.episode_seeds) & set(other.episode_seeds)
    assert long.yellow - long.blue == pytest.approx(long.mean)


def test_epsilon_one_plays_at_random(agent):
    result = evaluate(agent, 20, epsilon=1)
    assert abs(result.mean) < 1.5 and result.solved is False


@pytest.mark.parametrize(
    "wrong", [{"episodes": 0}, {"episodes": 2.5}, {"episodes": 10**12}, {"seed": -1}, {"epsilon": float("nan")}]
)
def test_a_bad_argument_is_named(agent, wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        evaluate(agent, **wrong)


def test_the_command_prints_the_same_figures_as_text_and_as_json(agent):
    expected = evaluate(agent, 4, seed=2)
    data = json.loads(cli("evaluate", "ddqn", "--episodes", 4, "--seed", 2, "--json").stdout)
    assert (data["mean"], data["scores"]) == (expected.mean, expected.scores)
    text = cli("evaluate", "ddqn", "--episodes", 4, "--seed", 2).stdout
    assert "Mean score: {:.2f} (95% interval {:.2f} to {:.2f})".format(expected.mean, *expected.interval) in text
    assert "simulator" in text and f"{expected.yellow:.2f} yellow" in text and "Solved:" in text


def test_a_real_player_is_launched_once_and_named(tmp_path):
    player = make_player(tmp_path, counting=True)
    small_model(gym.make("Banana-v0", wall_friction=False)).save(tmp_path / "model")  # no player takes this option
    data = json.loads(cli("evaluate", tmp_path / "model.zip", "--episodes", 2, "--executable", player, "--json").stdout)
    assert (data["backend"], len(data["scores"]), len(launches(player))) == ("api4", 2, 1)


def test_a_player_from_the_variable_drops_saved_physics_but_not_given_ones(tmp_path, monkeypatch):
    model = small_model(gym.make("Banana-v0", wall_friction=False))
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(make_player(tmp_path, counting=True, episode_steps=2)))
    assert evaluate(model, 1).backend == "api4"
    assert make_env(model, backend="simulator").unwrapped.world.wall_friction is False
    with pytest.raises(ValueError, match="Only the simulator takes bite_slowdown,"):
        make_env(model, bite_slowdown=False)


def test_another_task_has_no_bananas_and_no_threshold(tmp_path):
    player = make_player(tmp_path, "mlagents", counting=True, observation_size=8, episode_steps=2)
    with gym.make("Banana-v0", executable=player) as env:
        small_model(env).save(tmp_path / "model")
    text = cli("evaluate", tmp_path / "model.zip", "-n", 1, "--executable", player).stdout
    assert "Mean score" in text and "yellow" not in text and "Solved" not in text


def test_an_unsolved_greedy_evaluation_gets_a_hint_and_leaves_the_thread_count_alone(tmp_path):
    small_model().save(tmp_path / "model")
    threads, command = th.get_num_threads(), ["evaluate", str(tmp_path / "model.zip"), "-n", "2"]
    th.set_num_threads(3)
    try:
        assert "Try --epsilon" in cli(*command).stdout
        assert th.get_num_threads() == 3
    finally:
        th.set_num_threads(threads)
    assert "Try --epsilon" not in cli(*command, "--epsilon", 0.1).stdout
