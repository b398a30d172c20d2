"""Playing a file runs no code that is stored in it. The code here only makes a file named "ran"."""

import base64
import json
import pickle
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import ARS, QRDQN, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana import DoubleDQN, Rainbow, make_env, make_model
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.storage.saving import is_pickled, read_settings
from sb3_banana.storage.unpickling import unpickle_attribute
from tests.analysis.samples import cli, observations, small_model, write_run

MARK = Path("ran")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def leave_mark(value=None, *_, **__):
    MARK.touch()
    return value


class Payload:
    """Unpickles as ``value``, and leaves the mark."""

    def __init__(self, value=None):
        self.value = value

    def __reduce__(self):
        return leave_mark, (self.value,)


def pickled(value):
    content = value if isinstance(value, bytes) else cloudpickle.dumps(value)
    return {":serialized:": base64.b64encode(content).decode()}


def rewritten(source, target="changed.zip", members=(), **entries):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        contents = {name: old.read(name) for name in old.namelist()} | dict(members)
        for name, content in (contents | {"data": json.dumps(read_settings(source) | entries)}).items():
            new.writestr(name, content)
    return target


@pytest.mark.parametrize("algorithm", [DoubleDQN, Rainbow, DQN, QRDQN, PPO])
def test_code_in_any_pickle_is_left_unread_or_refused_by_name(algorithm):
    model = algorithm("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, seed=0)
    model.save("model.zip")
    inputs, refused = observations()[:, :4], set()
    keys = {key for key, value in read_settings("model.zip").items() if is_pickled(value)}
    for key in sorted(keys | {"policy_kwargs", "learning_rate", "_last_obs", "env", "predict", "notes"}):
        try:
            loaded = load_model(rewritten("model.zip", **{key: pickled(Payload())}))
        except ValueError as error:
            assert f"The {key} in changed.zip" in str(error) and "leave_mark" in str(error) and "--trust" in str(error)
            refused.add(key)
        else:
            np.testing.assert_array_equal(*(x.predict(inputs, deterministic=True)[0] for x in (loaded, model)))
        assert not MARK.exists(), key
    assert refused == {"policy_class", "policy_kwargs", "observation_space", "action_space", "predict"}


@pytest.mark.parametrize(
    "entries",
    [
        {"policy_class": pickled(leave_mark)},
        {"policy_kwargs": pickled({"activation_fn": leave_mark})},
        {"policy_kwargs": pickled({"features_extractor_class": leave_mark})},
        {"policy_kwargs": pickled({"features_extractor_class": th.nn.Identity})},
        {"policy_kwargs": pickled({"optimizer_class": leave_mark})},
        {"policy_kwargs": pickled({"activation_fn": lambda: leave_mark(th.nn.ReLU())})},
        {"policy_kwargs": pickled({"net_arch": np.array([None])})},
        {"env_wrapper": pickled([leave_mark])},
        {"env_kwargs": pickled({"size": Payload()})},
        {"observation_space": pickled(b"\x80\x05not a pickle")},
        {"algorithm_class": f"{__name__}.leave_mark", "plays_like_algorithm": False},
        {"algorithm_class": "unittest.__main__.main", "plays_like_algorithm": False},
    ],
)
def test_what_is_not_of_the_kind_that_belongs_there_is_never_called(entries):
    small_model().save("model.zip")
    with pytest.raises(ValueError, match=r"changed\.zip"):
        load_model(rewritten("model.zip", **entries))
    assert not MARK.exists() and "unittest.__main__" not in sys.modules


@pytest.mark.parametrize("key", ["policy_class", "policy_kwargs", "observation_space", "replay_buffer_class"])
@pytest.mark.parametrize("algorithm", [DoubleDQN, DQN])
def test_a_pickle_inside_a_pickle_is_not_read(algorithm, key):
    small_model(algorithm=algorithm).save("model.zip")
    with suppress(ValueError, TypeError, AttributeError, NotImplementedError):  # a dict is of no use there
        load_model(rewritten("model.zip", **{key: pickled(pickled(Payload()))}))
    assert not MARK.exists()


def test_an_environment_that_a_zip_names_for_sb3_is_not_made():
    small_model().save("model.zip")
    assert load_model(rewritten("model.zip", env="Banana-v0")).env is None


def test_the_settings_of_a_run_folder_are_read_without_running_code():
    run = write_run(Path("run"), [1], algo="dqn")
    small_model(algorithm=DQN).save(run / "Banana-v0.zip")
    for name in ("args.yml", "config.yml"):
        (run / "Banana-v0" / name).write_text(f"env: Banana-v0\nnote: !!python/object/apply:{__name__}.leave_mark []")
    assert load_model(run).env_record.env_id == "Banana-v0" and not MARK.exists()


@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
@pytest.mark.parametrize("env_id", ["Banana-v0", "VisualBanana-v0", "MountainCar-v0", "Blackjack-v1"])
def test_what_our_own_entries_build_needs_no_trust(algo, env_id):
    model = make_model(env_id, algo=algo, buffer_size=100)
    model.save("model.zip")
    loaded, observation = load_model("model.zip"), model.env.reset()
    assert (type(loaded.policy), loaded.policy_kwargs) == (type(model.policy), model.policy_kwargs)
    np.testing.assert_array_equal(q_values(loaded, observation), q_values(model, observation))


@pytest.mark.parametrize("where", ["env_wrapper", "env_id", "algorithm_class", "policy_kwargs", "gym_packages"])
def test_a_module_that_came_with_a_file_runs_only_if_the_user_names_it(monkeypatch, where):
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # as under `python -m`
    Path("theirs").mkdir()
    Path("theirs/wrap.py").write_text("open('ran', 'w').close()")
    small_model().save("model.zip")
    entries = {
        "env_id": {"env_id": "theirs.wrap:Banana-v0"},
        "policy_kwargs": {"policy_kwargs": pickled(b"(dVactivation_fn\nctheirs.wrap\nMine\ns.")},
        "gym_packages": {
            "env_id": "A-v0",
            "env_details": {"layers": [], "gym_packages": ["theirs.wrap"], "is_exact": 1},
        },
    }.get(where, {where: "theirs.wrap.Mine", "plays_like_algorithm": False})
    command = ["evaluate", rewritten("model.zip", "theirs/agent.zip", **entries), "-n", 1]
    assert "--gym-packages" in cli(*command).stderr and not MARK.exists()
    cli(*command, "--gym-packages", "theirs.wrap")
    assert MARK.exists()
    del sys.modules["theirs"], sys.modules["theirs.wrap"]


def test_code_among_the_weights_is_refused():
    small_model().save("model.zip")
    th.save(Payload(), "weights.pth")
    with pytest.raises(ValueError, match="weights"):
        load_model(rewritten("model.zip", members={"policy.pth": Path("weights.pth").read_bytes()}), trust=True)
    assert not MARK.exists()


def test_trust_and_load_run_the_code_but_a_checkpoints_name_is_never_trusted():
    small_model().save("model.zip")
    entries = {"policy_kwargs": pickled(Payload({"net_arch": [16]}))}
    for name in ("checkpoint.pth", "model.PT"):
        with pytest.raises(ValueError, match=r"rename it to \.zip"):
            load_model(rewritten("model.zip", name, **entries), trust=True)
    path = rewritten("model.zip", **entries)
    for command in (["evaluate"], ["watch", "-o", "a.gif"], ["export", "-o", "a.onnx"]):
        for source in (path, "checkpoint.pth"):
            assert "--trust" in cli(*command, source).stderr
    with pytest.raises(ValueError, match="trust=True"):
        make_env(path)
    assert not MARK.exists()
    for load in (lambda: load_model(path, trust=True), lambda: DoubleDQN.load(path)):
        assert load().policy_kwargs == {"net_arch": [16]}
        MARK.unlink()


def test_the_statistics_of_a_run_folder_are_read_without_running_code():
    run = write_run(Path("run"), [1], algo="dqn", normalize=True)
    env = VecNormalize(make_vec_env("Banana-v0", seed=0))
    small_model(env, DQN).learn(10).save(run / "Banana-v0.zip")
    env.save(statistics := run / "Banana-v0" / "vecnormalize.pkl")
    raw = gym.make("Banana-v0").reset(seed=1)[0]
    np.testing.assert_allclose(make_env(run).reset(seed=1)[0], env.normalize_obs(raw), atol=1e-6)
    statistics.write_bytes(pickle.dumps(Payload(env)))
    with pytest.raises(ValueError, match=r"vecnormalize\.pkl holds .*leave_mark.*--trust"):
        load_model(run)
    assert not MARK.exists()
    np.testing.assert_allclose(
        make_env(load_model(run, trust=True)).reset(seed=1)[0], env.normalize_obs(raw), atol=1e-6
    )


class Policy(DQNPolicy):
    pass


class Extractor(FlattenExtractor):
    pass


@pytest.mark.parametrize("algorithm", [DoubleDQN, DQN])
def test_classes_of_the_users_modules_and_schedules_need_no_trust(algorithm):
    kwargs = {"features_extractor_class": Extractor, "activation_fn": th.nn.Tanh, "optimizer_class": th.optim.RMSprop}
    model = small_model(algorithm=algorithm, policy=Policy, policy_kwargs=kwargs, learning_rate=lambda left: left / 1e3)
    model.save("model.zip")
    loaded = load_model("model.zip")
    assert type(loaded.policy) is Policy and loaded.policy_kwargs == kwargs
    np.testing.assert_array_equal(q_values(loaded, observations()), q_values(model, observations()))


@pytest.mark.parametrize(
    "train",
    [
        lambda: PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, clip_range=lambda left: 0.2).learn(8),
        lambda: RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1).learn(8),
        lambda: SAC("MlpPolicy", "Pendulum-v1", use_sde=True, target_entropy=np.float32(-1)).learn(8),
        lambda: ARS("LinearPolicy", "CartPole-v1", delta_std=lambda left: 0.1, zero_policy=False),
    ],
)
def test_other_algorithms_play_from_their_zips_as_in_memory(train):
    model = train()
    model.save("model.zip")
    inputs = observations()[:, : model.observation_space.shape[0]]
    np.testing.assert_array_equal(*(x.predict(inputs, deterministic=True)[0] for x in (load_model("model.zip"), model)))


@pytest.mark.parametrize("protocol", [4, 5])
def test_plain_data_comes_back_equal(protocol):
    kinds = gym.spaces
    space = kinds.Dict(
        a=kinds.Box(0, 255, (3, 4, 4), np.uint8),
        b=kinds.Tuple([kinds.Discrete(3, start=1), kinds.MultiDiscrete([2, 3]), kinds.MultiBinary(2), kinds.Text(4)]),
    )
    space.seed(0)
    value = {"space": space, "more": [np.float32(0.5), (1, 2), {3}, Path("a"), range(2), np.eye(2, 3, dtype=">f4").T]}
    read = unpickle_attribute(Path("model.zip"), "env_kwargs", pickled(pickle.dumps(value, protocol)))
    np.testing.assert_equal(read["more"], value["more"])
    assert read["space"] == space and read["space"].sample() in space


def test_a_zip_of_the_old_gym_plays_without_it_and_load_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym", None)
    model = small_model(algorithm=DQN)
    model.save("model.zip")
    spaces = {name: pickle.dumps(getattr(model, name), 4) for name in ("observation_space", "action_space")}
    for name, content in spaces.items():  # the pickle's frame and each of its strings begin with their length
        old = re.sub(rb"(?s)\x8c(.)gymnasium\.", lambda found: bytes([0x8C, found[1][0] - 6]) + b"gym.", content[11:])
        spaces[name] = pickled(content[:2] + old)
    path = rewritten("model.zip", **spaces)
    np.testing.assert_array_equal(q_values(load_model(path), observations()), q_values(model, observations()))
    for load in (lambda: DoubleDQN.load(path), lambda: load_model(path, trust=True)):
        with pytest.raises(ValueError, match="pip install gym shimmy"):
            load()
