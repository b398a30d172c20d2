"""Every setting, by every route: a new value changes the run or is refused. It is never silently ignored."""

import inspect
import re
import warnings
from functools import cache
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_banana import DoubleDQN, Rainbow, rainbow
from sb3_banana.ddqn import policies
from tests.ddqn.toys import Scripted

EARLY, LATE = 24, 72  # the steps before and after a change that is made on the way


class Task(Scripted):
    mirror_symmetry = ((2, 1, 0), (1, 1, 1), (1, 0))

    def __init__(self):
        super().__init__(length=3, scores=[13.0], observation_space=gym.spaces.Box(-2, 2, (3, 3), np.int8))

    def action_masks(self):
        return np.array([True, self.steps != 1])


class Doubling(ReplayBuffer):
    def add(self, obs, next_obs, action, reward, *rest):
        super().add(obs, next_obs, action, 2 * reward, *rest)


class WithTanh:
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, activation_fn=th.nn.Tanh)


class TanhPolicy(WithTanh, policies.MlpPolicy):
    pass


class TanhRainbowPolicy(WithTanh, rainbow.MlpPolicy):
    pass


BASE = {"policy": "auto", "policy_kwargs": {"net_arch": [4]}, "buffer_size": 400, "batch_size": 8, "train_freq": 8}
BASE |= {"learning_starts": 10, "n_steps": 1}
NEW_VALUES = {
    "policy": {DoubleDQN: TanhPolicy, Rainbow: TanhRainbowPolicy},
    "policy_kwargs": {"net_arch": [5]},
    "learning_rate": 0.01,
    "buffer_size": 10,
    "learning_starts": 70,
    "batch_size": 4,
    "tau": 0.5,
    "gamma": 0.5,
    "train_freq": 12,
    "gradient_steps": 2,
    "replay_buffer_class": Doubling,
    "replay_buffer_kwargs": {"handle_timeout_termination": False},
    "optimize_memory_usage": True,
    "n_steps": 2,
    "target_update_interval": 20,
    "exploration_fraction": 0.3,
    "exploration_initial_eps": 0.2,
    "exploration_final_eps": 0.95,
    "exploration_decay": 0.5,
    "exploration_weights": [1, 9],
    "exploration_hold": 10,
    "max_grad_norm": 1e-6,
    "stats_window_size": 7,
    "tensorboard_log": "boards",
    "verbose": 1,
    "seed": 1,
    "device": "no such device",  # this machine may have only one
    "target_rule": "vanilla",
    "detach_target": False,
    "loss": "huber",
    "gap_penalty": 0.5,
    "stop_when_solved": True,
    "mirror": True,
    "fused": False,
    "predict_with": "target",
    "mask_source": "auto",
    "scaling": True,
    "weight_decay": 0.5,
    "cut_returns": False,
    "replay_ratio": 0.5,
    "learning_rate_halved_at": 10,
    "exploration_steps": 30,
    "novelty": True,
    "planes": True,
    "memory": True,
    "priority_beta_steps": 1000,
    "dueling": False,
    "prioritized": False,
    "priority_alpha": 0.9,
    "priority_beta": 0.1,
    "noisy": False,
    "noisy_sigma": 0.1,
    "n_atoms": 11,
    "v_min": -20.0,
    "v_max": 40.0,
}
# What else a run needs before a setting has a meaning.
NEEDS = {
    "optimize_memory_usage": {"replay_buffer_kwargs": {"handle_timeout_termination": False}, "prioritized": False},
    "target_rule": {"learning_rate": 0.1},  # so that the two networks disagree
    "priority_beta": {"buffer_size": 10, "train_freq": 2},  # a loaded model then learns before beta reaches 1
    **{
        f"exploration_{name}": {"exploration_initial_eps": 1.0}
        for name in ("hold", "decay", "weights", "fraction", "steps")
    },
    "cut_returns": {"n_steps": 2},
    "detach_target": {"n_atoms": 1, "target_rule": "randomized"},
    "loss": {"n_atoms": 1},
    **{name: {"v_min": -10.0, "v_max": 20.0} for name in ("v_min", "v_max")},
}

ZOOS_OWN_FLAGS = {"seed", "verbose", "device", "tensorboard_log"}
NETWORK = {"scaling", "planes", "memory", "mask_source", "dueling", "noisy", "noisy_sigma", "n_atoms", "v_min", "v_max"}
REFUSED = {
    "constructor": {"device"},
    "YAML": ZOOS_OWN_FLAGS,
    "-params": ZOOS_OWN_FLAGS,
    "load": NETWORK | {"policy_kwargs", "device"},
    "-i": NETWORK | {"policy", "policy_kwargs"} | ZOOS_OWN_FLAGS,
    "assignment": NETWORK,
}
# Stock SB3 also reads these only once: when it makes the model or its buffer, or first begins to learn.
OF_THE_BUFFER = {"buffer_size", "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage"}
READ_ONCE = {
    "load": {"stats_window_size", "policy"},
    "-i": {"stats_window_size"},
    "assignment": {"stats_window_size", "policy", "policy_kwargs", *OF_THE_BUFFER, *ZOOS_OWN_FLAGS},
}


def settings_of(algorithm):
    parameters = [p for cls in {DoubleDQN, algorithm} for p in inspect.signature(cls).parameters.values()]
    return {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} - {
        "env",
        "_init_setup_model",
    }


def outcome(model):
    """What a run has learned, and the few other things that a setting may be about."""
    weights = th.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()
    outputs = [type(writer) for writer in model.logger.output_formats]
    plays_online, buffer = model.playing_net is model.q_net, model.replay_buffer
    others = model._engine.path, model.ep_info_buffer.maxlen, buffer.optimize_memory_usage
    return weights, outputs, plays_online, others


def as_text(settings):
    return {name: f"{v.__module__}.{v.__name__}" if isinstance(v, type) else v for name, v in settings.items()}


@pytest.fixture
def routes(algorithm, zoo, scripted, monkeypatch, tmp_path):
    """For each route, a function that trains a model with ``base`` and gives it ``change`` in that way."""
    scripted(Task)
    trained, learn, numbers = [], DoubleDQN.learn, count()
    monkeypatch.setattr(DoubleDQN, "learn", lambda model, *a, **k: trained.append(model) or learn(model, *a, **k))
    monkeypatch.setattr("sb3_banana.solving.WINDOW", 25)  # which solves the task at step 75
    monkeypatch.setattr("sb3_banana.zoo.manager.fingerprint_own_code", dict)  # these three only take time
    monkeypatch.setattr("sb3_banana.zoo.saving.save_model", lambda *_: None)
    monkeypatch.setattr("os.fsync", lambda _: None)

    def make(settings):
        return algorithm(env="Scripted-v0", **{"seed": 0} | settings)

    def through_zoo(steps, *flags, entry=None, params=None):
        if entry is not None:
            (tmp_path / "mine.yml").write_text(yaml.safe_dump({"default": as_text(entry) | {"n_timesteps": 1}}))
            flags += ("-conf", "mine.yml")
        if params:
            flags += ("-params", *(f"{name}:{value!r}" for name, value in as_text(params).items()))
        task = ("--algo", "ddqn" if algorithm is DoubleDQN else "rainbow", "--env", "Scripted-v0")
        zoo("train", *task, "-n", steps, "--seed", 0, "--verbose", 0, "--eval-freq", -1, *flags)
        return trained[-1]

    @cache
    def saved(base):
        path = tmp_path / f"{next(numbers)}.zip"
        make(yaml.safe_load(base)).learn(EARLY).save(path)
        return path

    def load(base, change):
        model = algorithm.load(saved(yaml.safe_dump(base)), gym.make("Scripted-v0"), **change)
        return model.learn(LATE, reset_num_timesteps=False)

    def assignment(base, change):
        def assign(*_):
            for name in change if model.num_timesteps == EARLY else ():
                setattr(model, name, change[name])
            return True

        model = make(base)
        return model.learn(EARLY + LATE, ConvertCallback(assign))

    return {
        "constructor": lambda base, change: make(base | change).learn(EARLY + LATE),
        "YAML": lambda base, change: through_zoo(EARLY + LATE, entry=base | change),
        "-params": lambda base, change: through_zoo(EARLY + LATE, entry=base, params=change),
        "load": load,
        "-i": lambda base, change: through_zoo(LATE, "-i", saved(yaml.safe_dump(base)), params=change),
        "assignment": assignment,
    }


def test_each_setting_has_a_new_value_to_try():
    assert settings_of(Rainbow) == NEW_VALUES.keys()


@pytest.mark.parametrize("route", REFUSED)
@pytest.mark.parametrize("algorithm", [DoubleDQN, Rainbow])
def test_a_new_value_changes_the_run_or_is_refused(routes, algorithm, route):
    warnings.simplefilter("ignore")
    run, known, baselines = routes[route], settings_of(algorithm), {}
    names = known - READ_ONCE.get(route, set())
    ignored, refused = [], {}
    for name in sorted(names):
        base = BASE | {other: value for other, value in NEEDS.get(name, {}).items() if other in known}
        if repr(base) not in baselines:
            baselines[repr(base)] = outcome(run(base, {}))
        value = NEW_VALUES[name][algorithm] if name == "policy" else NEW_VALUES[name]
        try:
            if outcome(run(base, {name: value})) == baselines[repr(base)]:
                ignored.append(name)
        except (ValueError, RuntimeError) as error:
            refused[name] = str(error)
    assert outcome(run(BASE, {})) == baselines[repr(BASE)]  # or any value would seem to change the run
    assert (ignored, refused.keys()) == ([], REFUSED[route] & names), refused
    for name, message in refused.items():  # a mask becomes a part of the observation
        assert re.search(name.replace("_", ".") + "|observation space", message)
