"""How a run under Zoo gets its settings."""

import pickle
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import imageio.v3 as imageio
import pytest
import torch as th
import yaml

from sb3_banana import DoubleDQN, register_with_zoo, suites
from sb3_banana.entries.config import PRESETS, read_entry
from sb3_banana.entries.parsing import parse_values
from sb3_banana.envs.banana import BananaEnv
from sb3_banana.suites import register_minatar
from tests.ddqn.toys import Scripted, assert_same_state
from tests.zoo.conftest import HEAD

NET_ARCH_ADVICE = r"`policy_kwargs:`.*`net_arch: \[64, 64\]`"
RUN = Path("logs/ddqn/Banana-v0_1")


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
    if "-v" in env_id
]


@pytest.mark.parametrize(("preset", "env_id"), ENTRIES)
def test_every_shipped_entry_is_found_and_runs(train, preset, env_id, capsys):
    if env_id.startswith("MinAtar"):
        pytest.importorskip("minatar")
        register_minatar()
    if "box2d" in str(gym.spec(env_id).entry_point):
        pytest.importorskip("Box2D")
    algo = preset.removesuffix(".yml")
    arguments = []
    if "-" in algo:
        algo, arguments = "rainbow" if preset.startswith("rainbow") else "ddqn", ["-conf", preset]
    train("-n", 8, "--eval-freq", -1, *arguments, algo=algo, env=env_id)
    assert f"Loading hyperparameters from: {PRESETS / preset}" in capsys.readouterr().out


def test_a_checkout_reads_its_own_hyperparams():
    assert Path(__file__).parents[2] / "hyperparams" == PRESETS


def test_dqn_on_another_env_keeps_zoos_own_file(train, capsys):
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
        (HEAD + "policy_kwargs:\n  net_arch: [8]\n", "line 4: indent policy_kwargs"),
        (HEAD + "env_kwargs:\n  wall_friction: false\n", "line 4: indent env_kwargs"),
        (HEAD + "normalize:\n  norm_obs: false\n", "line 4: indent normalize"),
        (HEAD + "  normalize:\n    norm_obs: 'no'\n", "norm_obs under normalize must be True or False"),
        (HEAD + "\ttau: 0.1\n", "Indent with spaces"),
        (HEAD + "  learning_rte: 0.1\n", "no setting 'learning_rte'. Did you mean 'learning_rate'"),
        (HEAD + "  learning_rate: 0,001\n", "learning_rate must be a number.*'0,001'"),
        (HEAD + "  buffer_size: 100,000\n", "buffer_size must be a whole number.*'100,000'"),
        (HEAD + "  normalize: true\n  frame_stack: 2\n", "normalizes and then stacks"),
        (HEAD + "  net_arch: 64, 64\n", NET_ARCH_ADVICE),
        *((HEAD + f"  policy_kwargs:\n    net_arch: {typed}\n", NET_ARCH_ADVICE) for typed in ("64, 64", "64", "[0]")),
        (HEAD + "  policy_kwargs: dict(net_arch=[0])\n", NET_ARCH_ADVICE),
        (HEAD + "  policy_kwargs: net_arch=[64, 64]\n", NET_ARCH_ADVICE),
        (HEAD + "  policy_kwargs:\n    activation_fn: tanh\n", "`activation_fn: nn.Tanh`"),
        (HEAD + "  activation_fn: nn.Tanh\n", "`policy_kwargs:`.*`activation_fn: nn.Tanh`"),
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
    conf = HEAD + "  env_kwargs:\n    wall_friction: false\n"
    train("--env-kwargs", "bite_slowdown:False", conf=conf)
    zoo("record_video", "--algo", "ddqn", "--env", "Banana-v0", "-f", "logs", "-n", 1, "--no-render")
    assert set(made) == {(False, False)} and len(made) >= 3  # the summary makes more


def test_values_for_other_code_are_changed_only_where_yaml_misreads_them():
    typed = yaml.safe_load("{betas: [0.0, 0.999], eps: 1e-4, size: 1e3, name: '007', version: '1.10', limit: None}")
    meant = {"betas": [0.0, 0.999], "eps": 1e-4, "size": 1000, "name": "007", "version": "1.10", "limit": None}
    assert repr(parse_values({"env_kwargs": typed})) == repr({"env_kwargs": meant})


def test_an_atari_game_gets_the_atari_entry_and_never_the_default(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Pong-v4", gym.envs.registration.EnvSpec("Pong-v4", "ale_py.env:AtariEnv"))
    conf = tmp_path / "mine.yml"
    conf.write_text("default: {tau: 0.1}\n")
    with pytest.raises(ValueError, match="no settings for Pong-v4"):
        read_entry(str(conf), "Pong-v4")
    conf.write_text("default: {tau: 0.1}\natari: {tau: 0.2}\n")
    assert read_entry(str(conf), "Pong-v4") == ("atari", {"tau": 0.2})


@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
def test_a_run_that_falls_back_to_the_default_entry_says_how_to_tune(train, scripted, algo, capsys):
    scripted(Scripted)
    assert train("-n", 8, algo=algo, env="Scripted-v0").is_file()
    assert re.search(r"no entry for Scripted-v0.*`default` entry.*\n.*-conf.*-optimize", capsys.readouterr().out)


def test_a_named_file_is_used_even_if_it_is_zoos_own(train, capsys):
    import rl_zoo3

    conf = Path(rl_zoo3.__file__).parent / "hyperparams/dqn.yml"
    train("-n", 8, "--eval-freq", -1, "-conf", conf, algo="dqn")
    assert f"Loading hyperparameters from: {conf}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["MINE.YML", "mine.py"])
def test_a_file_is_read_as_utf_8_in_any_locale(train, name, monkeypatch):
    text = HEAD + "  tau: 0.5\n"
    text = f"hyperparams = {yaml.safe_load(text)}" if name == "mine.py" else text
    Path(name).write_text(f"# \N{LATIN CAPITAL LETTER A WITH ACUTE}\n{text}", encoding="utf-8-sig")
    monkeypatch.setattr("rl_zoo3.exp_manager.open", partial(open, encoding="cp1252"), raising=False)
    assert DoubleDQN.load(train("-conf", name)).tau == 0.5


def test_policy_kwargs_may_name_classes(train):
    conf = HEAD + "  policy_kwargs:\n    activation_fn: nn.Tanh\n    optimizer_class: torch.optim.SGD\n"
    policy = DoubleDQN.load(train("-n", 8, conf=conf)).policy
    assert (policy.activation_fn, type(policy.optimizer)) == (th.nn.Tanh, th.optim.SGD)


@pytest.mark.parametrize(
    ("env_id", "module", "package"),
    [("LunarLander-v3", "Box2D", "box2d"), ("MinAtar/Asterix-v1", "minatar", "minatar")],
)
def test_a_missing_package_is_named_with_its_install_command(train, monkeypatch, env_id, module, package):
    monkeypatch.setattr(suites, "util", SimpleNamespace(find_spec=lambda name: name != module))
    with pytest.raises(ModuleNotFoundError, match=f"pip install {package}$"):
        train(env=env_id)
    assert not Path("logs").exists()


def test_a_quoted_false_is_false_wherever_it_stands(train):
    conf = HEAD + (
        "  detach_target: 'False'\n  normalize: 'False'\n  env_kwargs: {wall_friction: 'false'}\n"
        "  replay_buffer_kwargs: {handle_timeout_termination: 'False'}\n"
        "  policy_kwargs: dict(optimizer_kwargs=dict(amsgrad='False'))\n"
    )
    model = DoubleDQN.load(train("-n", 4, "--eval-freq", -1, "--env-kwargs", "bite_slowdown:'False'", conf=conf))
    assert (model.detach_target, model.normalization) == (False, None)
    assert model.env_kwargs == {"wall_friction": False, "bite_slowdown": False}
    assert model.replay_buffer.handle_timeout_termination is model.policy.optimizer.defaults["amsgrad"] is False
    path = train("-n", 4, "--eval-freq", -1, conf=HEAD + "  normalize: {norm_obs: 'False'}\n")
    assert pickle.loads((path.parent / "Banana-v0/vecnormalize.pkl").read_bytes()).norm_obs is False


def test_the_main_command_runs_with_zoo_installed_from_a_clone(train, monkeypatch, tmp_path, capsys):
    """A clone keeps its YAML files beside the package, and Zoo tells the two layouts apart by its own file's place."""
    (tmp_path / "clone/hyperparams").mkdir(parents=True)
    monkeypatch.setattr("rl_zoo3.exp_manager.__file__", str(tmp_path / "clone/rl_zoo3/exp_manager.py"))
    first = train("-n", 8, "--eval-freq", -1, "-params", "tau:0.5")
    assert f"Loading hyperparameters from: {PRESETS / 'ddqn.yml'}" in capsys.readouterr().out
    assert DoubleDQN.load(train("-n", 8, "--eval-freq", -1, "-i", first)).tau == 0.5
