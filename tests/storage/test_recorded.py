"""Single cases of the rule that a file plays what was trained, each with its right value."""

import base64
import json
import re
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import wrappers
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN, RawAgent, evaluate, make_env, make_model, record_video
from sb3_banana.agents.models import q_values
from sb3_banana.storage.plain_data import encode
from tests.analysis.samples import cli, small_model, write_run
from tests.storage.tasks import Config, Echo, Forgetful, Times

TASKS = "tests.storage.tasks"
QUICK = ("-n", 20, "--eval-freq", -1, "-params", "buffer_size:100", "learning_starts:100", "n_envs:1")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(env, steps=0, **settings):
    model = small_model(env, learning_starts=1000, **settings)
    (model.learn(steps) if steps else model).save("model.zip")
    return model


def rewrite(path="model.zip", drop=(), **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(members["data"]) | changes
    members["data"] = json.dumps({name: value for name, value in data.items() if name not in drop})
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def scores(*arguments):
    return json.loads(cli("evaluate", *arguments, "-n", 2, "--json").stdout)


def test_options_come_back_equal_and_as_they_were_given():
    options = {"goal": (0, 3), "pay": {0: 0, 1: 1}, "timeout": 3, "backend": "gpu", "queue": [1, 2]}
    model = small_model(gym.make("Echo-v0", **options))
    model.env.envs[0].unwrapped.options["queue"].pop()
    model.save("model.zip")
    assert DoubleDQN.load("model.zip").env_kwargs == options | {"queue": [1, 2]}


def test_another_environments_backend_is_no_player(capsys):
    saved(gym.make("Echo-v0", backend="api4"), 5, verbose=1)
    assert "Back end" not in capsys.readouterr().out
    result = evaluate("model.zip", 2)
    assert result.backend is None and None not in result.episode_seeds


def test_a_file_cannot_name_a_player_to_launch():
    saved("Banana-v0")
    rewrite(env_kwargs={"executable": "no-such-player", "backend": "api4"})
    assert make_env("model.zip").unwrapped.backend == "simulator"


@pytest.mark.parametrize("algo", ["ddqn", "dqn"])
def test_the_score_under_a_reward_wrapper_is_the_tasks_own(zoo, algo):
    wrapper = [{f"{TASKS}.Times": {"factor": 100}}]
    zoo(
        "train",
        "--algo",
        algo,
        "--env",
        "CartPole-v1",
        "--env-kwargs",
        "max_episode_steps:6",
        *QUICK,
        f"env_wrapper:{wrapper}",
    )
    result = evaluate("logs", 2)
    assert (result.scores, result.solved) == ([6, 6], False)


def test_a_time_limit_stays_above_a_frame_skip(zoo):
    both = [{f"{TASKS}.Skip": {"skip": 4}}, {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 40}}]
    unscaled = "scaling:False"  # like every model of format 1
    zoo("train", "--algo", "ddqn", "--env", "MountainCar-v0", *QUICK, f"env_wrapper:{both}", unscaled)
    assert evaluate("logs", 1).scores == [-160]
    old = {"env_kwargs": {"max_episode_steps": 40}, "wrapper_names": ["Skip"], "format_version": 1}
    rewrite("logs/ddqn/MountainCar-v0_1/MountainCar-v0.zip", ["env_details"], **old)
    assert evaluate("logs", 1).scores == [-160]


def test_a_wrapper_that_cannot_be_rebuilt_leaves_two_ways_to_play():
    env = Forgetful(gym.make("Echo-v0", render_mode="rgb_array"), 3)
    model = saved(env)
    with pytest.raises(ValueError, match=r"Forgetful.*argument power.*env_wrapper.*env=\.\.\."):
        evaluate("model.zip")
    own = evaluate("model.zip", 2, env=env)
    assert len(record_video("model.zip", "a.gif", env=env)) == 1
    model.env_wrapper = {f"{TASKS}.Forgetful": {"power": 3}}
    assert evaluate(model, 2).scores == own.scores
    with pytest.raises(ValueError, match="leave out env_id and options"):
        evaluate(model, env=env, goal=1)


class Reversing(gym.Wrapper):
    def __init__(self, env, order):
        super().__init__(env)
        self.order = order[::-1]


class Composite(gym.Wrapper):
    def __init__(self, env):
        super().__init__(Times(env, 2))


def test_a_wrapper_that_adds_others_is_refused_unless_an_entry_names_it():
    saved(Composite(gym.make("Echo-v0")))
    with pytest.raises(ValueError, match="adds other"):
        make_env("model.zip")
    make_model("Echo-v0", env_wrapper=f"{__name__}.Composite", buffer_size=100).learn(8).save("model.zip")
    assert str(make_env("model.zip")).count("Times") == 1


def test_the_last_releases_zip_gets_the_arguments_and_numbers_that_it_read_from_attributes():
    def layers(*layer):
        rewrite(env_details={"layers": [layer], "gym_packages": [], "is_exact": True})

    saved("Echo-v0")
    layers(f"{TASKS}.Shifted", "other", {"scale": 0}, encode("", {("shift",): [7.0]}))
    assert make_env("model.zip").reset()[0].tolist() == [7, 7, 7]
    layers(f"{TASKS}.Centred", "other", {}, encode("", {("mean",): np.ones(3)}))
    assert make_env("model.zip").mean.tolist() == [1, 1, 1]
    layers(f"{__name__}.Reversing", "other", {"order": "ba"}, {})
    with pytest.raises(ValueError, match="changes its argument order"):
        make_env("model.zip")
    layers("sb3_contrib.common.wrappers.ActionMasker", "other", {"action_mask_fn": encode("", Echo().render)}, {})
    with pytest.raises(ValueError, match="frozen copy"):
        make_env("model.zip", trust=True)


def test_environments_that_differ_are_not_taken_for_the_first():
    saved(DummyVecEnv([lambda: gym.make("Echo-v0", size=1), lambda: gym.make("Echo-v0", size=2)]))
    with pytest.raises(ValueError, match=r"size .* differed"):
        make_env("model.zip")
    assert make_env("model.zip", size=2).unwrapped.options == {"size": 2}


def test_a_stock_run_behind_normalize_observation_is_refused(zoo):
    zoo(
        "train",
        "--algo",
        "dqn",
        "--env",
        "CartPole-v1",
        *QUICK,
        "env_wrapper:'gymnasium.wrappers.NormalizeObservation'",
    )
    with pytest.raises(ValueError, match="NormalizeObservation, whose statistics were not saved"):
        evaluate("logs")


@pytest.mark.parametrize("given", [gym.make, make_vec_env, lambda name: VecNormalize(make_vec_env(name), clip_obs=3)])
def test_statistics_are_put_back_around_the_environment(given):
    before = saved(VecNormalize(make_vec_env("Echo-v0"), clip_obs=3), 200).get_vec_normalize_env()
    DoubleDQN.load("model.zip", given("Echo-v0")).learn(4).save("again.zip")
    after = DoubleDQN.load("again.zip", gym.make("Echo-v0")).get_vec_normalize_env()
    assert after.clip_obs == 3
    assert after.obs_rms.count == pytest.approx(before.obs_rms.count + 5)
    assert after.ret_rms.count == pytest.approx(before.ret_rms.count + 4)
    np.testing.assert_allclose(after.obs_rms.mean, before.obs_rms.mean, atol=0.2)


def test_normalize_observation_gets_its_statistics_back_or_is_asked_for():
    saved(trained := wrappers.NormalizeObservation(gym.make("Echo-v0")), 50)
    DoubleDQN.load("model.zip", fresh := wrappers.NormalizeObservation(gym.make("Echo-v0")))
    np.testing.assert_array_equal(fresh.obs_rms.mean, trained.obs_rms.mean)
    plain = gym.make("Echo-v0")
    plain.observation_space = fresh.observation_space
    with pytest.raises(ValueError, match="NormalizeObservation had normalized"):
        DoubleDQN.load("model.zip", plain)


def test_a_raw_agent_takes_the_observations_from_below_the_normalizer():
    model = saved(VecNormalize(make_vec_env("CartPole-v1")), 100)
    raw = np.random.default_rng(0).normal(0, 0.1, (200, 4)).astype(np.float32)
    actions = RawAgent("model.zip").predict(raw, deterministic=True)[0].tolist()
    assert actions == model.predict(model.env.normalize_obs(raw), deterministic=True)[0].tolist()
    assert actions != model.predict(raw, deterministic=True)[0].tolist()
    with pytest.raises(ValueError, match="also needs DelayObservation"):
        RawAgent(small_model(wrappers.DelayObservation(gym.make("CartPole-v1"), 1)))


def test_values_from_a_file_are_in_the_units_of_the_rewards():
    model = saved(VecNormalize(VecFrameStack(make_vec_env("Echo-v0", env_kwargs={"max_episode_steps": 1}), 2)), 50)
    result, scale = evaluate("model.zip", 1, values=True), model.env.unnormalize_reward(1.0)
    observation = make_env(model).reset(seed=result.episode_seeds[0])[0]
    assert abs(scale - 1) > 0.05 and result.predicted_value == pytest.approx(scale * q_values(model, observation).max())


def test_evaluate_finds_the_runs_packages_and_follows_its_options(zoo, monkeypatch):
    Path("my_tasks.py").write_text(f"import gymnasium as gym\ngym.register('Mine-v0', '{TASKS}:Echo', 9, False, 3)")
    monkeypatch.syspath_prepend(".")

    def forget():
        del gym.registry["Mine-v0"], sys.modules["my_tasks"]

    flags = ["--gym-packages", "my_tasks", "--env-kwargs", "goal:(0,3)", "--eval-env-kwargs", "pay:2"]
    zoo("train", "--algo", "ddqn", "--env", "Mine-v0", *flags, *QUICK)
    path = Path("logs/ddqn/Mine-v0_1/Mine-v0.zip")
    expected = [evaluate(path, 2, env=gym.make("Mine-v0", goal=(0, 3), pay=pay)).scores for pay in (2, "much")]
    assert expected[0] != expected[1]
    forget()
    assert "--gym-packages" in cli("evaluate", "logs").stderr and "my_tasks" not in sys.modules
    assert scores("logs", "--trust")["scores"] == expected[0]
    forget()
    assert "--gym-packages" in cli("evaluate", path.rename("alone.zip")).stderr
    flags = ["--env-kwargs", "goal:(0,3)", "pay:much", "--gym-packages", "my_tasks"]
    assert scores("alone.zip", *flags)["scores"] == expected[1]
    forget()


def test_episodes_that_never_end_are_cut_off_and_counted():
    result = evaluate(lambda observation: 0, 1, env_id="Endless-v0")
    assert (result.max_steps, result.cut_episodes) == (10_000, 1)
    saved("Endless-v0")
    assert scores("model.zip", "--max-steps", 12)["scores"] == evaluate("model.zip", 2, env_id="Echo-v0").scores
    assert "2 of 2 episodes reached 12 steps" in cli("evaluate", "model.zip", "-n", 2, "--max-steps", 12).stdout
    assert evaluate("model.zip", 2, env_id="Echo-v0", max_steps=12).cut_episodes == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_key", "hunter2"),
        ("source", "postgres://me:hunter2@localhost/prices"),
        ("sources", [{"token": "hunter2"}]),
        ("config", Config(api_key="hunter2")),
        ("login", namedtuple("Login", "user password")("me", "hunter2")),
        ("prices", np.ones(1_000_000)),
        ("text", "hunter2" * 100_000),
    ],
    ids=lambda value: type(value).__name__,
)
def test_secrets_and_large_values_stay_out_of_the_zip_and_are_asked_for(name, value):
    model = saved(gym.make("Echo-v0", **{name: value}))
    data = zipfile.ZipFile("model.zip").read("data")
    pickles = b"".join(map(base64.b64decode, re.findall(rb'":(?:pickled|serialized):": "(.*)"', data)))
    assert b"hunter2" not in data + pickles and len(data) < 50_000
    assert f"--env-kwargs {name}:VALUE" in cli("evaluate", "model.zip").stderr
    assert evaluate("model.zip", 1, **{name: value}) == evaluate(model, 1)


def test_a_registered_object_comes_from_the_registration(monkeypatch):
    options = {"prices": np.ones(100_000), "shape": lambda x: x, "goal": (0, 3)}
    monkeypatch.setitem(gym.registry, "Big-v0", gym.envs.registration.EnvSpec("Big-v0", Echo, kwargs=options))
    saved("Big-v0")
    assert make_env("model.zip").unwrapped.options.keys() == options.keys()
    rewrite(drop=["env_details"], format_version=1, env_kwargs={"goal": [0, 3]})
    assert make_env("model.zip").unwrapped.options["goal"] == (0, 3)


def test_an_old_zips_option_gives_way_to_the_run_folder():
    run = write_run(Path("run"), [1], args={"env": "Echo-v0", "env_kwargs": {"goal": (0, 3), "pay": {0: 1}}})
    saved("Echo-v0")
    rewrite(drop=["env_details"], format_version=1, env_kwargs={"goal": [0, 3], "pay": {"0": 1}})
    assert make_env(Path("model.zip").rename(run / "model.zip")).unwrapped.options == {"goal": (0, 3), "pay": {0: 1}}


def mark(env):
    Path("called").touch()
    return env


@pytest.mark.parametrize("where", ["env_wrapper", "env_details", "run folder"])
def test_what_a_file_names_as_a_wrapper_is_called_only_if_it_is_one(where):
    saved(Times(gym.make("Banana-v0", max_episode_steps=2), 2), algorithm=DQN if where == "run folder" else DoubleDQN)
    name = f"{__name__}.mark"
    if where == "run folder":
        (write_run(Path(), [1]) / "Banana-v0" / "config.yml").write_text(yaml.dump({"env_wrapper": name}))
    else:
        details = {"layers": [[name, "other", {}, {}]], "gym_packages": [], "is_exact": True}
        rewrite(**{where: name if where == "env_wrapper" else details})
    for command in (["evaluate", "-n", 1], ["watch", "-o", "a.gif"]):
        assert "--trust" in cli(command[0], "model.zip", *command[1:]).stderr
    assert not Path("called").exists()
    cli("evaluate", "model.zip", "-n", 1, "--trust")
    assert Path("called").exists()


def test_the_commands_run_a_stored_function_only_with_trust():
    saved(wrappers.TransformReward(gym.make("Echo-v0"), lambda reward: 0.0))
    for command in (["evaluate", "model.zip", "-n", 1], ["watch", "model.zip", "-o", "a.gif"]):
        assert "TransformReward, which cannot be rebuilt. Its argument func" in cli(*command).stderr
        assert cli(*command, "--trust").exit_code == 0
    assert evaluate("model.zip", 1, trust=True).mean == evaluate(DoubleDQN.load("model.zip"), 1).mean != 0


def test_a_masked_model_is_scored_and_filmed_with_legal_actions_only():
    """The environment fails on an illegal action."""
    make_model("Shelves-v0", buffer_size=100).save("model.zip")
    assert make_env("model.zip").observation_space.keys() == {"0", "1", "action_mask"}
    assert evaluate("model.zip", 5, epsilon=1).scores != evaluate("model.zip", 5).scores
    assert evaluate("model.zip", 2, env=gym.make("Shelves-v0")).scores == evaluate("model.zip", 2).scores
    assert abs(evaluate("model.zip", 1, values=True).predicted_value) < 100
    assert cli("watch", "model.zip", "--epsilon", 0.5, "-o", "a.gif").exit_code == 0


def test_a_model_that_learned_without_masks_is_given_none():
    saved(env := gym.make("Echo-v0"))
    env.unwrapped.action_masks = lambda: [True, False]
    assert evaluate("model.zip", 1, env=env).scores == evaluate("model.zip", 1).scores


def test_maskable_ppo_explores_among_legal_actions_only():
    """The environment fails on an illegal action."""
    env = wrappers.FlattenObservation(gym.make("Shelves-v0"))
    assert len(evaluate(MaskablePPO("MlpPolicy", env), 3, epsilon=0.5).scores) == 3


def test_zoo_continues_a_scripts_zip_on_its_own_task_or_says_what_it_needs(zoo):
    saved(Times(gym.make("Echo-v0", goal=(0, 3), api_key="hunter2"), 2))
    command = ["train", "--algo", "ddqn", "--env", "Echo-v0", "-i", "model.zip", "-n", 8, "--eval-freq", -1]
    with pytest.raises((ValueError, SystemExit), match="--env-kwargs api_key:VALUE"):
        zoo(*command)
    command += ["--env-kwargs", "api_key:'hunter2'"]
    with pytest.raises((ValueError, SystemExit), match=r"behind tests\.storage\.tasks\.Times"):
        zoo(*command)
    zoo(*command, "-params", f"env_wrapper:{[{f'{TASKS}.Times': {'factor': 2}}]}")
    assert make_env("logs", api_key="hunter2").unwrapped.options == {"goal": (0, 3), "api_key": "hunter2"}
