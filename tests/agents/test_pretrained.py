import json

import numpy as np
import pytest
from click.testing import CliRunner
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from benchmarks import pack_agent
from sb3_banana import DoubleDQN, Rainbow, evaluate, load_pretrained, make_env
from sb3_banana.agents import pretrained
from sb3_banana.agents.models import q_values
from tests.agents.test_models import assert_same_observations, vec_env
from tests.analysis.samples import small_model


@pytest.mark.parametrize("name", pretrained.pretrained_names())
def test_a_shipped_agent_is_small_says_how_it_was_made_and_acts(name):
    assert sum(path.stat().st_size for path in pretrained.AGENTS.glob(f"{name}.*")) < 1_000_000
    assert "rl_zoo3.train" in json.loads((pretrained.AGENTS / f"{name}.json").read_text())["command"]
    model = load_pretrained(name)
    env = make_env(model)
    assert env.action_space.contains(model.predict(env.reset(seed=0)[0])[0])


@pytest.mark.parametrize(("name", "least"), [("ddqn", 15), ("best", 17), ("memory", 21), ("visual", 13)])
def test_a_shipped_agent_plays_well(name, least):
    assert evaluate(name, episodes=40).mean > least


def test_a_shipped_agent_can_be_saved_and_trained_further(tmp_path):
    load_pretrained("ddqn").save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", make_env("ddqn"), fused=False)
    model.learn(200, reset_num_timesteps=False)
    assert model._n_updates > 0 and model.exploration_rate == 0.01


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"There are: .*ddqn"):
        load_pretrained("../ddqn")


LEARNS_ITS_SCALES = {"scaling": True, "weight_decay": "adaptive", "learning_starts": 8, "batch_size": 4}


@pytest.mark.parametrize(
    ("algorithm", "policy", "build"),
    [
        (Rainbow, "MlpPolicy", lambda: VecNormalize(vec_env("BananaMemory-v0"), training=False)),
        (DoubleDQN, "CnnPolicy", lambda: VecFrameStack(vec_env("VisualBanana-v0", frame_size=42), 2)),
    ],
)
def test_a_packed_agent_comes_back_the_same(tmp_path, monkeypatch, algorithm, policy, build):
    for module in (pretrained, pack_agent):
        monkeypatch.setattr(module, "AGENTS", tmp_path)
    keywords = {"net_arch": [8], "activation_fn": nn.Tanh}
    model = small_model(build(), algorithm, policy, policy_kwargs=keywords, n_steps=2, **LEARNS_ITS_SCALES)
    model.learn(20)
    model.save(tmp_path / "model")
    arguments = [str(tmp_path / "model.zip"), "mine", "--command", "made up"]
    assert CliRunner().invoke(pack_agent.main, arguments, catch_exceptions=False).exit_code == 0
    shipped = load_pretrained("mine")
    assert (type(shipped), shipped.n_steps, shipped.observation_space) == (algorithm, 2, model.observation_space)
    observation = model.env.reset()
    np.testing.assert_array_equal(q_values(shipped, observation), q_values(model, observation))
    assert_same_observations(shipped, model.env, make_env(shipped))
