import gymnasium as gym
import numpy as np
import pytest
import torch as th

from benchmarks.verdicts import Casino, Cue, Recall
from sb3_banana import diagnose
from sb3_banana.analysis.evidence import cycle_length, late_rise
from tests.analysis.samples import cli, small_model
from tests.ddqn.toys import Scripted


def steady(env, action, value=0.0, scores=(0, 1)):
    """A model that always takes this action and predicts this value, after training episodes with these scores."""
    model = small_model(env, predict_with="online")
    last = model.q_net.q_net[-1]
    with th.no_grad():
        last.weight.zero_()
        last.bias.fill_(value - 1)[action] = value
    model.num_timesteps, model.episode_scores = len(scores), list(enumerate(scores, 1))
    return model


def lake(*rows):
    return gym.make("FrozenLake-v1", desc=rows, is_slippery=False, max_episode_steps=20)


@pytest.mark.parametrize(
    ("observations", "length"),
    [("abc" + "d" * 10, 1), ("x" + "abcd" * 3, 4), ("abcd" * 2, None), ("ab" * 9 + "cb", None)],
)
def test_a_cycle_must_last_until_the_end(observations, length):
    assert cycle_length(observations) == length


def test_a_rise_counts_if_it_is_late_large_and_no_luck():
    def rise(*quarters, noise=0):
        return late_rise(np.arange(40), np.repeat(quarters, 10) + noise * np.resize([1, -1], 40))

    assert rise(0, 1, 2, 3) == (2, 3)
    assert rise(0, 8, 9, 10) is rise(0, 1, 2, 3, noise=2) is rise(5, 3, 1, 3) is None


def test_a_run_that_solves_its_task_gets_one_sentence_whatever_else_shows():
    verdict = diagnose(steady(lake("SFG"), action=2, value=50, scores=range(40)), 10)
    assert str(verdict) == f"The agent solves the task: it scores 1.00, and random play {verdict.random_score:.2f}."
    assert 0.8 < verdict.random_score < 1 and verdict.causes == []


def test_an_agent_that_walks_into_a_wall_and_expects_a_reward_is_told_both(tmp_path):
    steady(lake("SFG"), action=0, value=0.74).save(tmp_path / "stuck.zip")
    text = cli("evaluate", tmp_path / "stuck.zip", "-n", 10).stdout.partition("Verdict:")[2]
    assert "no better than random: it scores 0.00" in text and "In 10 of 10 episodes it repeats a cycle" in text
    assert "predicts a return of 0.74 where 0.00 follows" in text
    assert diagnose(steady(lake("SFG"), action=0, value=0.1), 10).causes == ["cycle"]


def test_standing_still_where_that_pays_is_no_fault():
    def env():
        return gym.wrappers.TransformReward(lake("SH", "HG"), lambda _: 1.0)

    assert diagnose(steady(env(), action=0, value=100), 10, env=env(), max_steps=15).causes == []


def test_no_reward_needs_every_training_episode_to_score_alike():
    assert diagnose(steady(Scripted(), 0, scores=[0] * 9), 10, env=Scripted()).causes == ["no reward"]
    assert diagnose(steady(Scripted(), 0, scores=[0] * 8 + [1]), 10, env=Scripted()).causes == []


@pytest.mark.parametrize(("task", "causes"), [(Recall, ["memory"]), (Cue, ["memory"]), (Casino, [])])
def test_memory_is_suggested_where_the_past_predicts_rewards(task, causes):
    assert diagnose(steady(task(), 0), 10, env=task()).causes == causes


def test_a_function_is_only_compared_and_random_play_obeys_masks():
    class Masked(Casino):
        def action_masks(self):
            return np.arange(11) == 0

    verdict = diagnose(lambda _: 1, 10, env=Masked())
    assert verdict.random_score == pytest.approx(0.1) and verdict.causes == [] and "no better" in verdict.text
    with pytest.raises(ValueError, match="episodes must be"):
        diagnose("ddqn", 9)


def test_a_task_with_no_id_is_played_in_a_copy_while_the_model_has_it(tmp_path):
    model = small_model(task := Cue()).learn(75)
    state = task.np_random.bit_generator.state
    assert diagnose(model, 10) == diagnose(model, 10, env=Cue())
    assert task.np_random.bit_generator.state == state
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="does not name its environment"):
        diagnose(tmp_path / "model.zip")
