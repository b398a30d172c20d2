"""What plays from a file is exactly what was trained, or else the file is refused. Tested on random setups."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces, wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN, Rainbow, evaluate, make_env, make_model
from sb3_banana.agents.models import load_model
from tests.storage.tasks import Centred, Config, Contrary, Forgetful, Level, Shifted, Skip, Times, VecTimes

PLAIN = {
    "goal": (0, 3),
    "pay": {0: 0, 1: 1},
    "walls": {(1, 2)},
    "grid": np.eye(2, dtype=np.int8),
    "rate": np.float32(0.1),
    "dtype": np.float32,
    "most": float("inf"),
    "data": Path("a/b"),
    "timeout": 5,
    "backend": "cpu",
    "max_episode_steps": 7,
}
# What is refused, and the words of the refusal. Code needs trust, and the rest cannot be recorded at all.
CODE = {"level": Level.HARD, "config": Config(), "shape": lambda x: 2 * x}
UNSAVED = {"api_key": "hunter2", "prices": list(range(100_000))}
WRAPPERS = [
    (Skip, {"skip": 3}),
    (Times, {"factor": 100}),
    (wrappers.TimeLimit, {"max_episode_steps": 5}),
    (wrappers.NormalizeObservation, {"epsilon": 0.1}),
    (wrappers.NormalizeReward, {"gamma": 0.5}),
    (wrappers.ClipReward, {"min_reward": 0, "max_reward": 1}),
    (wrappers.DelayObservation, {"delay": 2}),
    (wrappers.FrameStackObservation, {"stack_size": 2, "padding_type": "zero"}),
    (wrappers.FlattenObservation, {}),
    (wrappers.StickyAction, {"repeat_action_probability": 0.5}),
    (wrappers.RecordEpisodeStatistics, {}),
    (Forgetful, {"power": 3}),
]
VECTOR_WRAPPERS = [
    (VecTimes, {"factor": -2}),
    (VecFrameStack, {"n_stack": 2, "channels_order": "first"}),
    (VecNormalize, {"clip_obs": 1.5, "epsilon": 0.01}),
]
# What happens to a task on its way to the model, and the words with which the file is then refused.
CHANGES = [
    (lambda env: env, None),
    (lambda env: wrappers.OrderEnforcing(Skip(env, 2)), None),
    (lambda env: env.unwrapped.configure({"lanes_count": 2}) or env, "not the task that the model was trained on"),
    (lambda env: Shifted(env, 1), "not the task that the model was trained on"),
    (Centred, "carries something from one episode into the next"),
]
ACTIONS = [spaces.Discrete(2), spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(7)]
SMALL = {"buffer_size": 100, "learning_starts": 100, "fused": False, "policy_kwargs": {"net_arch": [8]}}


def draw(seed, option_values):
    coin = random.Random(seed)
    env_id = coin.choice(["Echo-v0", "Echo-v0", "Echo-v0", "CartPole-v1"])
    options = dict(coin.sample(list(option_values.items()), 2 * (env_id == "Echo-v0")))
    singles, vectors = coin.sample(WRAPPERS, coin.randrange(4)), [x for x in VECTOR_WRAPPERS if coin.random() < 0.35]
    return env_id, options, singles, vectors, coin.choice([DoubleDQN, Rainbow, Contrary])


def first_row(batch):
    return {key: part[0] for key, part in batch.items()} if isinstance(batch, dict) else batch[0]


def assert_same_play(model, source, options, trust):
    """The model plays an episode in the environment that it was trained on, beside the file in its rebuilt one."""
    seed = (result := evaluate(source, 1, trust=trust, env_kwargs=options)).episode_seeds[0]
    loaded, env = load_model(source, trust=trust), make_env(source, trust=trust, **options)
    trained, rewards = model.env, []
    single = trained.unwrapped.envs[0]
    if model.get_vec_normalize_env():
        model.get_vec_normalize_env().training = False
    while isinstance(single, gym.Wrapper):
        if isinstance(single, wrappers.NormalizeObservation):
            single.update_running_mean = False
        single.results_writer = None  # Zoo has closed the file of its Monitor
        single = single.env
    step = single.step
    single.step = lambda action: (outcome := step(action), rewards.append(outcome[1]))[0]
    trained.seed(seed)
    expected, observation, done = trained.reset(), env.reset(seed=seed)[0], False
    while not done:
        seen = (
            loaded.policy.obs_to_tensor(x)[0] for x in (observation, first_row(expected))
        )  # in the layout of the network
        th.testing.assert_close(*seen, rtol=0, atol=0)
        actions = model.predict(expected, deterministic=True)[0]
        np.testing.assert_array_equal(loaded.predict(observation, deterministic=True)[0], actions[0])
        expected, _, (done, *_), _ = trained.step(actions)
        observation, _, terminated, truncated, _ = env.step(actions[0])
        assert done == (terminated or truncated)
    assert result.mean == pytest.approx(sum(rewards))


@pytest.mark.parametrize("seed", range(40))
def test_a_model_from_a_script_plays_as_trained_or_is_refused(tmp_path, seed):
    env_id, options, singles, vectors, algorithm = draw(seed, PLAIN | CODE | UNSAVED)

    def make():
        env = gym.make(env_id, **options)
        for wrapper, arguments in singles:
            env = wrapper(env, **arguments)
        return env

    env = make_vec_env(make, 1 + seed % 2, seed)
    for wrapper, arguments in vectors:
        env = wrapper(env, **arguments)
    model = algorithm("MlpPolicy", env, seed=seed, **SMALL).learn(30)
    model.save(path := tmp_path / "model.zip")

    unsaved, trust = {name: options[name] for name in options.keys() & UNSAVED}, bool(options.keys() & CODE)
    if unsaved:
        with pytest.raises(ValueError, match=rf"option ({'|'.join(unsaved)}) .* not saved.*--env-kwargs"):
            make_env(path, trust=trust)
    if trust:
        with pytest.raises(ValueError, match="--trust"):
            make_env(path, **unsaved)
    if WRAPPERS[-1] in singles:
        with pytest.raises(ValueError, match=r"Forgetful.* argument power .* env=\.\.\."):
            make_env(path, trust=trust, **unsaved)
    else:
        assert_same_play(model, path, unsaved, trust)


@pytest.mark.parametrize("seed", range(30))
def test_a_changed_task_plays_as_trained_or_is_refused_and_then_plays_as_given(tmp_path, seed):
    coin, (change, refusal) = random.Random(seed), CHANGES[seed % len(CHANGES)]
    shape = coin.choice([(3,), (1, 6, 6), (6, 6, 3)]) if seed % len(CHANGES) < 3 else (3,)
    has_masks, actions = coin.random() < 0.4, coin.choice(ACTIONS)
    history = coin.choice([{}, {"frame_stack": 2}, {"memory": True}])

    def make():
        return change(gym.make("Road-v0", shape=shape, has_masks=has_masks, actions=actions))

    given = make()
    policy = "MultiInputPolicy" if has_masks or "memory" in history else "MlpPolicy"
    model = make_model(given, policy=policy, seed=coin.choice([seed, None]), **SMALL | history).learn(40)
    model.save(path := tmp_path / "model.zip")
    if refusal is None:
        assert_same_play(model, path, {}, trust=False)
        return
    for source in (model, path):
        with pytest.raises(ValueError, match=refusal):
            make_env(source)
    assert len(evaluate(path, 1, epsilon=0.5, env=given).scores) == 1


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_zoo_run_plays_as_trained(zoo, tmp_path, monkeypatch, seed):
    """An entry gives the arguments of every wrapper, so nothing here is refused."""
    literals = {name: PLAIN[name] for name in ("goal", "pay", "timeout", "backend", "max_episode_steps")}
    env_id, options, singles, vectors, algorithm = draw(seed, literals)
    singles = [x for x in singles if x[0] is not wrappers.RecordEpisodeStatistics]  # it fails around Zoo's Monitor
    entry = {"policy": "MlpPolicy", "n_timesteps": 30, "env_kwargs": options, **SMALL}
    for key, chosen in [("env_wrapper", singles), ("vec_env_wrapper", vectors)]:
        entry[key] = [{f"{cls.__module__}.{cls.__name__}": arguments} for cls, arguments in chosen] or None
    if algorithm is Contrary:
        entry["algorithm_class"] = "tests.storage.tasks.Contrary"
    (tmp_path / "mine.py").write_text(f"hyperparams = { {env_id: entry} }")
    models, save = [], DoubleDQN.save
    monkeypatch.setattr(DoubleDQN, "save", lambda model, *path: models.append(model) or save(model, *path))
    algo = "rainbow" if algorithm is Rainbow else "ddqn"
    zoo("train", "--algo", algo, "--env", env_id, "-conf", "mine.py", "--eval-freq", -1, "--seed", seed)
    assert_same_play(models[-1], tmp_path / "logs" / algo / f"{env_id}_1", {}, trust=False)
