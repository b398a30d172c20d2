"""A test for each place where Zoo is wrapped, run in this process."""

import json
from pathlib import Path

import gymnasium as gym
import imageio.v3 as imageio
import pytest
import torch as th
import yaml
from stable_baselines3.common.monitor import load_results

from sb3_banana import DoubleDQN, register_with_zoo
from sb3_banana.envs.banana import BananaEnv
from sb3_banana.zoo.config import PRESETS, parse_numbers, read_entry
from tests.ddqn.toys import Scripted, assert_same_state

RUN = Path("logs/ddqn/Banana-v0_1")
HEAD = "Banana-v0:\n  policy: MlpPolicy\n  n_timesteps: 100\n"


@pytest.fixture
def train(zoo):
    def run(*arguments, algo="ddqn", env="Banana-v0", conf=None):
        if conf is not None:
            Path("mine.yml").write_bytes(conf.encode() if isinstance(conf, str) else conf)
            arguments = (*arguments, "-conf", "mine.yml")
        zoo("train", "--algo", algo, "--env", env, "--seed", 0, *arguments)
        return sorted(Path("logs", algo).glob(f"{env}_*/{env}.zip"))[-1]

    return run


@pytest.fixture
def scripted(monkeypatch):
    def register(entry_point):
        spec = gym.envs.registration.EnvSpec("Scripted-v0", entry_point, reward_threshold=13)
        monkeypatch.setitem(gym.registry, spec.id, spec)

    return register


def test_the_main_job_trains_plays_and_records(train, zoo, capsys):
    register_with_zoo()  # a second time
    train("-n", 600)
    zoo("enjoy", "--algo", "ddqn", "--env", "Banana-v0", "-f", "logs", "-n", 300, "--no-render")
    zoo("record_video", "--algo", "ddqn", "--env", "Banana-v0", "-f", "logs", "-n", 3, "--no-render")
    output = capsys.readouterr().out
    assert [output.count(line) for line in ("Back end: simulator", "Update path: fused", "Episode Length 300")] == [
        1
    ] * 3
    assert "- backend\n    - simulator" in (RUN / "Banana-v0/args.yml").read_text()
    assert len(imageio.imread(next(RUN.glob("videos/*.mp4")), plugin="FFMPEG")) >= 3


def test_the_default_yaml_and_the_class_train_alike(train):
    through_zoo = DoubleDQN.load(train("-n", 400))
    assert_same_state(through_zoo, DoubleDQN("MlpPolicy", "Banana-v0", seed=0).learn(400), exactly=True)


ENTRIES = [
    (path.name, env_id)
    for path in sorted(PRESETS.glob("*.yml"))
    for env_id in yaml.safe_load(path.read_text())
    if env_id != "default"
]


@pytest.mark.parametrize(("preset", "env_id"), ENTRIES)
def test_every_shipped_entry_is_found_and_runs(train, preset, env_id, capsys):
    algo = preset.removesuffix(".yml")
    arguments = []
    if "-" in algo:
        algo, arguments = "rainbow" if preset.startswith("rainbow") else "ddqn", ["-conf", preset]
    train("-n", 8, "--eval-freq", -1, *arguments, algo=algo, env=env_id)
    assert f"Loading hyperparameters from: {PRESETS / preset}" in capsys.readouterr().out


def test_a_checkout_reads_its_own_hyperparams():
    assert Path(__file__).parents[2] / "hyperparams" == PRESETS


def test_other_envs_get_the_default_entry_and_dqn_keeps_zoos_own(train, capsys):
    assert DoubleDQN.load(train("-n", 8, env="Acrobot-v1")).tau == 0.001
    train("-n", 8, algo="dqn", env="Acrobot-v1")
    assert str(Path("rl_zoo3/hyperparams/dqn.yml")) in capsys.readouterr().out


def test_a_users_file_wins_over_a_preset_and_params_over_both(train):
    Path("ddqn-published.yml").write_text(HEAD + "  tau: 0.5\n  gamma: 0.5\n")
    model = DoubleDQN.load(train("-conf", "ddqn-published.yml", "-params", "gamma:0.25"))
    assert (model.tau, model.gamma, model.detach_target) == (0.5, 0.25, True)


def test_an_entry_from_zoos_dqn_yml_does_what_it_says(train):
    import rl_zoo3

    conf = (Path(rl_zoo3.__file__).parent / "hyperparams/dqn.yml").read_text()
    model = DoubleDQN.load(train("-n", 256, env="CartPole-v1", conf=conf))
    assert (model.tau, model.target_update_interval, model.exploration_rate) == (1.0, 10, 0.04)


TYPED = HEAD + "  tau: 1e-3\n  learning_rate: 5e-4\n  buffer_size: 1e5\n  gamma: '.5'\n  max_grad_norm: None\n"


@pytest.mark.parametrize("conf", [TYPED, "\ufeff" + TYPED.replace("\n", "\r\n\r\n")], ids=["clean", "Windows"])
def test_numbers_work_as_people_type_them(train, conf):
    model = DoubleDQN.load(train(conf=conf))
    settings = (model.tau, model.lr_schedule(1), model.buffer_size, model.gamma, model.max_grad_norm)
    assert settings == (0.001, 0.0005, 100_000, 0.5, None)


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        (HEAD + "  exploration_final_eps:\n", "line 4: exploration_final_eps is empty"),
        (HEAD + "  exploration_decay:\n", "line 4: exploration_decay is empty"),
        (HEAD + "  tau: 0.1\n  tau: 0.2\n", "line 5: tau is given twice"),
        (HEAD + "tau: 0.1\n", "line 4: indent tau"),
        (HEAD + "\ttau: 0.1\n", "Indent with spaces"),
        (HEAD + "  learning_rte: 0.1\n", "no setting 'learning_rte'. Did you mean learning_rate"),
        (HEAD + "  learning_rate: 0,001\n", "learning_rate must be a number.*'0,001'"),
        (HEAD + "  buffer_size: 100,000\n", "buffer_size must be a whole number.*'100,000'"),
        (HEAD + "  normalize: true\n  frame_stack: 2\n", "normalizes and then stacks"),
        (HEAD + "  seed: 3\n", "use --seed"),
        (HEAD + "  env_kwargs: dict(a=1)\n", "env_kwargs must be"),
        (HEAD.replace("  policy: MlpPolicy\n", ""), "lack policy"),
        (HEAD.replace("Banana", "banana"), "no settings for Banana-v0"),
        ("", "no settings for Banana-v0"),
        (HEAD.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_faulty_yaml_is_refused_with_its_cause(train, conf, message):
    with pytest.raises(ValueError, match=message):
        train(conf=conf)


def test_a_missing_file_lists_the_presets(train):
    with pytest.raises(FileNotFoundError, match=r"no file ddqn-publishd\.yml.*ddqn-published\.yml"):
        train("-conf", "ddqn-publishd.yml")


def test_env_kwargs_reach_training_evaluation_and_the_recorder(train, zoo, monkeypatch):
    made, make = [], BananaEnv.__init__

    def spy(self, *args, **kwargs):
        make(self, *args, **kwargs)
        made.append((self.world.wall_friction, self.world.bite_slowdown))

    monkeypatch.setattr(BananaEnv, "__init__", spy)
    train("--env-kwargs", "bite_slowdown:False", conf=HEAD + "  env_kwargs:\n    wall_friction: false\n")
    zoo("record_video", "--algo", "ddqn", "--env", "Banana-v0", "-f", "logs", "-n", 1, "--no-render")
    assert made == [(False, False)] * 3


@pytest.mark.parametrize("stop", [False, True])
def test_the_run_folder_keeps_the_moment_of_solving(train, scripted, stop, capsys):
    scripted(lambda: Scripted(4, [0.0] * 70 + [26.0]))
    final = train("-n", 600, "--eval-freq", -1, "-params", f"stop_when_solved:{stop}", env="Scripted-v0")
    assert json.loads(final.with_name("solved.json").read_text()) == {"episode": 120, "timesteps": 480}
    assert "Solved at episode 120" in capsys.readouterr().out
    solved, last = DoubleDQN.load(final.with_name("solved.zip")), DoubleDQN.load(final)
    assert (solved.num_timesteps, last.num_timesteps) == (480, 480 if stop else 600)
    assert th.equal(solved.q_net.q_net[0].weight, last.q_net.q_net[0].weight) == stop


def test_an_envs_failure_saves_the_model_and_is_raised(train, scripted):
    class Failing(Scripted):
        def step(self, action):
            if self.episode == 20:
                raise RuntimeError("broken")
            return super().step(action)

    scripted(Failing)
    with pytest.raises(RuntimeError, match="broken"):
        train("--eval-freq", -1, env="Scripted-v0")
    assert DoubleDQN.load("logs/ddqn/Scripted-v0_1/Scripted-v0.zip").num_timesteps == 100


def test_a_continued_run_carries_on_without_a_dip_and_names_what_changed(train, capsys):
    first = train("-n", 24_000, "--save-replay-buffer", env="BananaMemory-v0")
    second = train("-n", 6000, "-i", first, "-params", "tau:0.03", env="BananaMemory-v0")
    before, after = DoubleDQN.load(first), DoubleDQN.load(second)
    assert (after.num_timesteps, after._episode_num, after._n_updates) == (30_000, 100, before._n_updates + 1500)
    expected = max(before.exploration_rate * after.exploration_decay**20, after.exploration_final_eps)
    assert after.exploration_rate == pytest.approx(expected)
    score_before, score_after = (load_results(path.parent).r[-20:].mean() for path in (first, second))
    assert score_before > 10 and score_after > score_before - 2
    changes = [line for line in capsys.readouterr().out.splitlines() if line.startswith(("Continuing", "Refilling"))]
    assert changes == ["Continuing with a changed setting: tau was 0.02, and is now 0.03"]


def test_values_for_other_code_are_changed_only_where_yaml_misreads_them():
    typed = yaml.safe_load("{betas: [0.0, 0.999], eps: 1e-4, size: 1e3, name: '007', version: '1.10', limit: None}")
    meant = {"betas": [0.0, 0.999], "eps": 1e-4, "size": 1000, "name": "007", "version": "1.10", "limit": None}
    assert repr(parse_numbers(typed)) == repr(meant)


def test_an_atari_game_needs_an_entry_of_its_own():
    with pytest.raises(ValueError, match="no settings for Pong-v4"):
        read_entry(PRESETS / "ddqn.yml", "Pong-v4", is_atari=True)


@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
def test_an_env_that_the_yaml_does_not_list_trains(train, algo):
    assert train("-n", 8, "--eval-freq", -1, algo=algo, env="Acrobot-v1").is_file()
