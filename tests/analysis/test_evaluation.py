import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_banana import evaluate, load_pretrained, make_env
from tests.analysis.samples import cli, small_model
from tests.unity.stand_ins import launches, make_player


@pytest.fixture(scope="module")
def agent():
    return load_pretrained("ddqn")


@pytest.mark.parametrize("env_id", ["Banana-v0", "CartPole-v1"])
def test_scores_are_those_of_a_plain_predict_loop(agent, env_id):
    model = agent if env_id == "Banana-v0" else small_model(env_id)
    result, env, scores = evaluate(model, 3, seed=5), make_env(model), []
    for seed in result.episode_seeds:
        observation, done = env.reset(seed=seed)[0], False
        scores.append(0)
        while not done:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
            scores[-1] += reward
            done = terminated or truncated
    assert result.scores == scores
    assert result.mean == np.mean(scores)
    assert (result.yellow is None) == (env_id == "CartPole-v1")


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
