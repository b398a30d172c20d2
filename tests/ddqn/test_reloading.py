"""A loaded model is the one that the constructor would have made with the same settings."""

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.ddqn.frames import FrameStackReplayBuffer


@pytest.fixture
def reload(tmp_path):
    def save_and_load(model, *args, **keywords):
        model.save(tmp_path / "model")
        return type(model).load(tmp_path / "model", *args, **keywords)

    return save_and_load


def cartpole(algorithm=DoubleDQN, env="CartPole-v1", **settings):
    return algorithm("MlpPolicy", env, **{"buffer_size": 100, "fused": False, **settings})


@pytest.mark.parametrize(
    ("algorithm", "keywords"),
    [
        (DoubleDQN, {"target_update_interval": 1000}),
        (DoubleDQN, {"target_update_interval": 1000, "tau": 0.001}),
        (DoubleDQN, {"exploration_fraction": 0.5}),
        (Rainbow, {"exploration_decay": 0.999}),
        (Rainbow, {"exploration_final_eps": 0.05}),
        (Rainbow, {}),
    ],
)
def test_automatic_settings_follow_the_keywords_of_load(reload, algorithm, keywords):
    loaded, fresh = reload(reload(cartpole(algorithm)), **keywords), cartpole(algorithm, **keywords)
    for name in ("tau", "exploration_decay", "exploration_initial_eps", "exploration_final_eps"):
        assert getattr(loaded, name) == getattr(fresh, name)


def test_a_setting_that_the_user_chose_is_not_chosen_again(reload):
    assert reload(cartpole(tau=0.001), target_update_interval=10).tau == 0.001
    assert reload(cartpole(), custom_objects={"tau": 0.3}).tau == 0.3
    changed = cartpole()
    changed.tau = 0.5
    assert reload(changed).tau == 0.5


def test_load_takes_the_policy_kwargs_that_the_model_was_made_with(reload):
    keywords = {"optimizer_kwargs": {"eps": 1e-4}}
    assert reload(cartpole(policy_kwargs=keywords), policy_kwargs=keywords).policy.net_arch == [100, 100]


def test_a_model_loaded_without_its_env_still_shares_frames(reload):
    env = VecFrameStack(make_vec_env("VisualBanana-v0", env_kwargs={"frame_size": 36}), 4)
    buffer = reload(DoubleDQN("CnnPolicy", env, buffer_size=50)).replay_buffer
    assert type(buffer) is FrameStackReplayBuffer and buffer.n_stack == 4


def test_a_loaded_buffer_keeps_its_size_and_ends_its_last_episode(tmp_path):
    cartpole(n_steps=3, cut_returns=False).learn(4).save_replay_buffer(tmp_path / "buffer")
    model = cartpole(n_steps=3, buffer_size=5000)
    with pytest.warns(UserWarning, match="buffer_size is 100, not 5,000"):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.buffer_size == 100
    assert model.replay_buffer.timeouts[:4, 0].tolist() == [0, 0, 0, 1]
