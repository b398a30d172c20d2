"""Loading a MODEL, and rebuilding its environment."""

import shutil
import sys
from types import ModuleType

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_banana import DoubleDQN, evaluate, make_env
from sb3_banana.agents.models import find_zip, load_model, q_values
from tests.analysis.samples import cli, small_model, write_run


def as_dict(env):
    space = gym.spaces.Dict(rays=env.observation_space)
    return gym.wrappers.TransformObservation(env, lambda observation: {"rays": observation}, space)


def vec_env(env_id="Banana-v0", wrapper=None, **options):
    return make_vec_env(lambda: gym.make(env_id, **options), wrapper_class=wrapper)


def assert_same_observations(model, reference, env):
    """``model`` values what ``env`` gives exactly as it values what it was trained on."""
    reference.seed(3)
    expected, observation = reference.reset(), env.reset(seed=3)[0]
    for action in [0, 0, 2, 0, 3, 1] * 3:
        np.testing.assert_allclose(q_values(model, observation), q_values(model, expected)[0], atol=1e-6)
        assert model.predict(observation, deterministic=True)[0] == q_values(model, observation).argmax()
        expected, observation = reference.step(np.array([action]))[0], env.step(action)[0]


@pytest.mark.parametrize(
    ("policy", "build"),
    [
        ("MlpPolicy", lambda: vec_env()),
        ("MlpPolicy", lambda: vec_env("BananaMemory-v0")),
        ("MlpPolicy", lambda: VecNormalize(vec_env(), clip_obs=2)),
        ("MlpPolicy", lambda: VecNormalize(VecFrameStack(vec_env(), 3))),
        ("MultiInputPolicy", lambda: VecNormalize(VecFrameStack(vec_env(wrapper=as_dict), 2))),
        ("CnnPolicy", lambda: VecFrameStack(vec_env("VisualBanana-v0", frame_size=42), 2)),
    ],
)
def test_make_env_gives_the_observations_of_training(tmp_path, policy, build):
    model = small_model(build(), policy=policy, learning_starts=100).learn(40)
    if policy == "MultiInputPolicy":
        model.env_wrapper = f"{__name__}.as_dict"
    if model.get_vec_normalize_env():
        model.get_vec_normalize_env().training = False
    in_memory = make_env(model)
    model.save(tmp_path / "model")
    for env in (in_memory, make_env(tmp_path / "model.zip", trust=policy == "MultiInputPolicy")):
        assert isinstance(env, gym.Env)
        assert_same_observations(model, model.env, env)


@pytest.mark.parametrize(
    ("algo", "step"),
    [("ddqn", "normalize:True"), ("rainbow", "frame_stack:2"), ("dqn", "normalize:True"), ("qrdqn", "frame_stack:2")],
)
def test_a_zoo_run_brings_its_algorithm_env_and_preprocessing(zoo, tmp_path, algo, step):
    from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams

    wrapper = {"gymnasium.wrappers.DelayObservation": {"delay": 1}}
    settings = [step, f"env_wrapper:{[wrapper]}", "learning_starts:100", "buffer_size:100"]
    options = ["--env-kwargs", "wall_friction:False", "--eval-freq", "-1", "-n", 40, "-params", *settings]
    zoo("train", "--algo", algo, "--env", "Banana-v0", *options)
    run = tmp_path / "logs" / algo / "Banana-v0_1"
    hyperparams, statistics = get_saved_hyperparams(str(run / "Banana-v0"), test_mode=True)
    enjoyed = create_test_env("Banana-v0", 1, statistics, should_render=False, hyperparams=hyperparams)
    for source in (run, run / "Banana-v0.zip", tmp_path / "logs"):
        model = load_model(source)
        assert type(model) is ALGOS[algo]
        assert make_env(model).unwrapped.world.wall_friction is False
        assert_same_observations(model, enjoyed, make_env(model, wall_friction=True))


def test_a_stock_zip_on_its_own_needs_the_env_named(tmp_path):
    model = small_model(algorithm=DQN)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="--env"):
        make_env(tmp_path / "model")
    assert make_env(tmp_path / "model", "Banana-v0").spec.id == make_env(model).spec.id == "Banana-v0"


@pytest.mark.parametrize(("env_id", "message"), [("CartPole-v1", "does not fit CartPole-v1"), ("Bannana-v0", "Banana")])
def test_a_wrong_env_is_refused(env_id, message):
    with pytest.raises(ValueError, match=message):
        make_env(small_model(), env_id)


def test_what_is_no_model_is_refused_with_a_way_forward(tmp_path):
    small_model().save(write_run(tmp_path / "logs" / "one", [1]) / "best_model")
    with pytest.raises(FileNotFoundError, match=r"Name one of its zips: .*best_model\.zip"):
        load_model(tmp_path / "logs" / "one")
    write_run(tmp_path / "logs" / "two", [1])
    with pytest.raises(ValueError, match="holds 2 runs"):
        load_model(tmp_path / "logs")
    with pytest.raises(FileNotFoundError, match=r"shipped agent \(.*ddqn"):
        load_model("dqqn")
    with pytest.raises(ValueError, match=r"OrderedDict is not an agent.*agent\.act"):
        load_model(nn.Linear(37, 4).state_dict())


@pytest.mark.parametrize("algorithm", [A2C, PPO, TRPO, RecurrentPPO, MaskablePPO, SAC, TD3])
def test_a_stock_zip_loads_as_its_algorithm_and_plays(tmp_path, algorithm):
    env_id = "Pendulum-v1" if algorithm in (SAC, TD3) else "CartPole-v1"
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    algorithm(policy, env_id, policy_kwargs={"net_arch": [4]}).save(tmp_path / "model.v1")
    assert type(load_model(tmp_path / "model.v1")) is algorithm
    assert len(evaluate(tmp_path / "model.v1", 1, epsilon=0.5, env_id=env_id, max_episode_steps=5).scores) == 1


def test_a_ppo_run_is_normalized_and_then_stacked_as_in_zoo(zoo, tmp_path):
    from rl_zoo3.utils import create_test_env, get_saved_hyperparams

    entry = "{policy: MlpPolicy, n_timesteps: 16, n_steps: 16, batch_size: 16, normalize: true, frame_stack: 2}"
    (tmp_path / "mine.yml").write_text(f"Banana-v0: {entry}", encoding="utf-8")
    zoo("train", "--algo", "ppo", "--env", "Banana-v0", "-conf", "mine.yml", "--eval-freq", "-1")
    run = tmp_path / "logs" / "ppo" / "Banana-v0_1"
    hyperparams, statistics = get_saved_hyperparams(str(run / "Banana-v0"), test_mode=True)
    enjoyed, env = create_test_env("Banana-v0", 1, statistics, 3, None, False, hyperparams), make_env(run)
    np.testing.assert_allclose(env.reset(seed=3)[0], enjoyed.reset()[0], atol=1e-6)
    np.testing.assert_allclose(env.step(0)[0], enjoyed.step(np.array([0]))[0][0], atol=1e-6)
    assert "none" in cli("export", run, "-o", "ppo.pth").stderr


def test_an_archive_does_not_hide_its_folder(tmp_path):
    run = write_run(tmp_path / "logs" / "Banana-v0_1", [1])
    (run / "Banana-v0.zip").touch()
    for folder in (run, run.parent):
        shutil.make_archive(folder, "zip", folder)
        assert find_zip(folder) == run / "Banana-v0.zip"
    (run / "best_model").mkdir()
    (run / "best_model.zip").touch()
    assert [find_zip(run / name).name for name in ("Banana-v0", "best_model")] == ["Banana-v0.zip", "best_model.zip"]


@pytest.mark.parametrize("algorithm", [DoubleDQN, DQN])
def test_a_class_that_cannot_be_imported_is_named_with_the_fix(tmp_path, monkeypatch, algorithm):
    module = ModuleType("my_layers")
    module.Mine = type("Mine", (nn.Tanh,), {"__module__": "my_layers"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "my_layers", module)
        small_model(algorithm=algorithm, policy_kwargs={"activation_fn": module.Mine}).save(tmp_path / "model")
        del module.Mine
        with pytest.raises(ValueError, match=r"'Mine'.*PYTHONPATH"):
            load_model(tmp_path / "model")
    message = cli("evaluate", tmp_path / "model").stderr
    assert "'my_layers'" in message and "--gym-packages my_layers" in message


def test_a_wrapper_that_cannot_be_imported_is_named_with_the_fix():
    model = small_model()
    model.env_wrapper = "my_wrappers.Mine"
    with pytest.raises(ValueError, match=r"my_wrappers\.Mine.*PYTHONPATH"):
        make_env(model)


def test_q_values_take_the_observations_that_predict_takes():
    model = small_model("Blackjack-v1")
    for observation in [(14, 3, 0), (20, 10, 1)]:
        assert q_values(model, observation).argmax() == model.predict(observation, deterministic=True)[0]
