"""Which network plays in ``predict``, and that training never notices."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana import DoubleDQN, Rainbow
from tests.ddqn.test_fused import EachStep, make
from tests.ddqn.toys import assert_same_state

OBSERVATIONS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


def with_another_target(**settings):
    other = make(**settings | {"seed": 7})
    model = make(**settings | {"tau": 1e-9})
    model.q_net_target.load_state_dict({name: 5 * value for name, value in other.q_net.state_dict().items()})
    return model


def greedy(network):
    return network(th.from_numpy(OBSERVATIONS)).argmax(dim=1).tolist()


@pytest.mark.parametrize("settings", [{}, {"cls": Rainbow, "noisy": False}])
@pytest.mark.parametrize("deterministic", [True, False])
def test_predict_plays_with_the_named_network_and_keeps_it_when_saved(settings, deterministic, tmp_path):
    model = with_another_target(predict_with="target", **settings)
    assert greedy(model.q_net) != greedy(model.q_net_target)
    model.save(tmp_path / "model")
    for keywords, network in (({}, model.q_net_target), ({"predict_with": "online"}, model.q_net)):
        loaded = type(model).load(tmp_path / "model", **keywords)
        assert loaded.predict(OBSERVATIONS, deterministic=deterministic)[0].tolist() == greedy(network)
        assert greedy(loaded.playing_net) == greedy(network)


class Masked(DoubleDQN):
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        actions, state = super().predict(observation.copy(), deterministic=True)
        return np.where(observation[:, 0] > 0, 1, actions), state


class OwnActing(DoubleDQN):
    def _sample_action(self, *args):
        return (self.predict(self._last_obs.copy(), deterministic=True)[0],) * 2


@pytest.mark.parametrize(
    "settings", [{}, {"fused": False}, {"cls": Masked}, {"cls": OwnActing}, {"cls": Rainbow, "v_max": 100}], ids=str
)
def test_training_explores_with_the_online_network(settings):
    def run(predict_with):
        model = with_another_target(predict_with=predict_with, exploration_initial_eps=0.01, **settings)
        return model.learn(100)

    online, target = run("online"), run("target")
    assert_same_state(online, target, exactly=True)
    if settings.get("cls") is Masked:
        buffer = target.replay_buffer
        masked = buffer.observations[20:100, 0, 0] > 0
        assert masked.any() and buffer.actions[20:100][masked].all()


def test_a_callback_that_evaluates_gets_the_target_network():
    model, seen = with_another_target(predict_with="target", fused=False), []
    model.learn(24, EachStep(lambda _: seen.append(model.predict(OBSERVATIONS, deterministic=True)[0].tolist())))
    assert seen[-1] == greedy(model.q_net_target) != greedy(model.q_net)


def test_a_policy_class_with_a_mask_is_obeyed_with_either_network():
    class NeverLeft(DQNPolicy):
        def _predict(self, obs, deterministic=True):
            return super()._predict(obs, deterministic).clamp(min=1)

    model = DoubleDQN(NeverLeft, "Banana-v0", predict_with="target", buffer_size=10, seed=0)
    model.q_net_target.q_net[-1].bias.data[0] = 100
    assert model.predict(np.zeros(37, np.float32), deterministic=True)[0] == 1


def test_a_wrapper_on_the_policy_itself_gets_the_target_network_too():
    model = with_another_target(predict_with="target")
    original = model.policy.predict
    model.policy.predict = lambda *args, **kwargs: original(*args, **kwargs)
    assert model.predict(OBSERVATIONS, deterministic=True)[0].tolist() == greedy(model.q_net_target)
    assert model.policy.q_net is model.q_net


@pytest.mark.parametrize(
    ("settings", "steps", "plays_target"),
    [({"tau": 0.5}, 176, False), ({"tau": 0.5}, 180, True), ({"target_update_interval": 4, "tau": 1.0}, 400, False)],
)
def test_by_default_the_target_network_plays_once_it_is_a_mature_average(settings, steps, plays_target, tmp_path):
    make(**settings).learn(steps).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    assert model.playing_net is (model.q_net_target if plays_target else model.q_net)


@pytest.mark.parametrize("fused", [True, False])
def test_a_teacher_that_a_student_asks_plays_with_its_own_playing_network(fused):
    teacher, advice = with_another_target(predict_with="target"), []

    class Student(DoubleDQN):
        def _sample_action(self, *args):
            advice.append([teacher.predict(OBSERVATIONS, deterministic=way)[0].tolist() for way in (True, False)])
            return super()._sample_action(*args)

    make(fused, cls=Student).learn(4)
    assert advice[-1] == [greedy(teacher.q_net_target)] * 2 != [greedy(teacher.q_net)] * 2
