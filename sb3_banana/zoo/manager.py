"""All that differs from stock Zoo in a run of our algorithms or our environments."""

import shutil
import sys
import time
from argparse import Namespace
from collections import OrderedDict
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from pprint import pprint
from typing import Any

from rl_zoo3 import exp_manager
from rl_zoo3.utils import ALGOS, SimpleLinearSchedule
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback, ProgressBarCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule, configure_logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_banana.agents.episodes import DEFAULT_MAX_STEPS
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.values import has_q_values
from sb3_banana.checks import ALGORITHMS
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.entries import config
from sb3_banana.entries.builder import (
    algorithm_of,
    on_best_device,
    scale_rewards_with_own_gamma,
    wrap_single_env,
)
from sb3_banana.entries.parsing import Entry, parse_switches, parse_values, with_objects
from sb3_banana.entries.progress import Progress
from sb3_banana.fused.engine import Onlookers
from sb3_banana.spaces.vec_env import LeanVecEnv
from sb3_banana.storage.layers import READABLE, wrap_as_declared
from sb3_banana.storage.secrets import masked
from sb3_banana.storage.vector import env_attribute
from sb3_banana.suites import find_spec
from sb3_banana.zoo import saving
from sb3_banana.zoo.continuing import SavedRun
from sb3_banana.zoo.evaluations import RecordValues
from sb3_banana.zoo.own_code import fingerprint_own_code
from sb3_banana.zoo.search import StudyStorage
from sb3_banana.zoo.signals import StopSignals, close_without_hanging
from sb3_banana.zoo.summary import print_summary

ZOO_EVAL_FREQ = 25_000  # Zoo's default


class Manager(exp_manager.ExperimentManager):
    """Zoo's ``train`` calls ``setup_experiment``, and then either ``learn`` or ``hyperparameters_optimization``."""

    algorithm: type[BaseAlgorithm]  # the class of --algo, or the user's subclass of it
    saved_run: SavedRun | None = None  # what -i names
    is_saved = False

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.save_path))

    # Settings

    def read_hyperparameters(self) -> tuple[Entry, Entry]:
        """The settings that Zoo is to apply, and the whole entry. Its ``env_kwargs`` go to every environment."""
        self.spec = find_spec(self.env_name.gym_id)
        base, is_named = ALGOS[self.algo], self._choose_file()
        name, entry = config.read_entry(self.config, self.env_name.gym_id)
        changes = self._changes_from_flags()
        if self.continue_training:
            print(f"Loading hyperparameters from: {self.trained_agent}")
            self.saved_run = SavedRun(self.trained_agent, self.env_name.gym_id)
            self.saved_run.check_network(changes)
        if self.saved_run is None or is_named:
            print(f"Loading hyperparameters from: {self.config}")
            if name == "default" and not self.optimize_hyperparameters:
                print(
                    f"That file has no entry for {self.env_name.gym_id}, so this run falls back to its `default` "
                    "entry.\nTo tune it for the task, change settings with -params, write an entry in a file of your "
                    "own and name that with -conf, or search with -optimize."
                )
            changes = config.merge(entry, changes)
        entry = changes if self.saved_run is None else self.saved_run.entry_with(changes, entry, base)
        self.algorithm = algorithm_of(entry, base)
        if isinstance(entry.get("algorithm_class"), type):  # from a Python file of settings; the records hold its name
            entry["algorithm_class"] = f"{self.algorithm.__module__}.{self.algorithm.__qualname__}"
        # A run that is continued with another class leaves the settings of its earlier class behind.
        entry = {name: entry[name] for name in entry if name in changes or name in config.allowed_keys(self.algorithm)}
        config.check_entry(entry, self.algorithm, required=["policy", "n_timesteps"])
        pprint(masked(entry))
        self._choose_env_kwargs(entry)

        applied = {name: value for name, value in entry.items() if value is not None or name not in config.ZOO_KEYS}
        for name in ("algorithm_class", "env_wrapper", "vec_env_wrapper"):  # we apply these ourselves
            applied.pop(name, None)
        if self.saved_run is not None:  # `load` takes the other settings from the zip, where they are exact
            switched_off = {name for name, value in applied.items() if value is None}  # by a change that replaces them
            needed = {*changes, *switched_off, *config.ZOO_KEYS} - {"policy", "policy_kwargs"}
            applied = {name: value for name, value in applied.items() if name in needed}
        return with_objects(applied), OrderedDict(sorted(entry.items()))

    def _choose_file(self) -> bool:
        """Put our file of settings in the place of Zoo's default one. True if the user has named a file instead."""
        name = f"{self.algo}.yml"
        # An installed Zoo has its files inside the package, and a clone has them beside it.
        defaults = [folder / "hyperparams" / name for folder in Path(exp_manager.__file__).parents[:2]]
        is_named = bool(getattr(self.args, "conf_file", None)) or Path(self.config) not in defaults
        if is_named and config.is_yaml(self.config):
            self.config = str(config.find_yaml(self.config))
        elif not is_named and (config.PRESETS / name).is_file():
            self.config = str(config.PRESETS / name)
        return is_named

    def _changes_from_flags(self) -> Entry:
        changes = {}
        if self.storage and self.study_name and self.trial_id is not None:
            print(f"Loading trial {self.trial_id} of the study {self.study_name}")
            changes = self.load_trial(self.storage, self.study_name, self.trial_id)
        changes = parse_values(changes | (self.custom_hyperparams or {}))
        return config.merge(changes, {"env_kwargs": parse_switches(self.env_kwargs)})

    def _choose_env_kwargs(self, entry: Entry) -> None:
        self.env_kwargs = entry.get("env_kwargs", {})
        own = parse_switches(self._eval_env_kwargs_args or {})
        own = own if self.saved_run is None else self.saved_run.eval_env_kwargs_with(own)
        self.args.eval_env_kwargs, self.eval_env_kwargs = own or None, self.env_kwargs | own
        if self.spec.max_episode_steps is None and not self._is_atari:  # or a greedy episode might never end
            self.eval_env_kwargs.setdefault("max_episode_steps", DEFAULT_MAX_STEPS)

    # Setting up

    def setup_experiment(self) -> tuple[BaseAlgorithm, Entry] | None:
        """Zoo's steps, but with the user's own class on the best device. A refused run leaves no folder behind."""
        sys.orig_argv[:] = masked(sys.orig_argv)  # Zoo copies it into command.txt and into a study
        settings, entry = self.read_hyperparameters()
        self._hyperparams, _, self.callbacks, _ = self._preprocess_hyperparams(settings)
        self.callbacks = self.callbacks or Onlookers()  # the user has given none, and ours only watch
        for name, value in self._hyperparams.items():
            if isinstance(value, SimpleLinearSchedule):  # which falls below 0 where the last rollout overshoots
                self._hyperparams[name] = LinearSchedule(value.initial_value, 0.0, 1.0)
        if isinstance(self.normalize_kwargs.get("gamma"), str):  # "auto"
            del self.normalize_kwargs["gamma"]
        has_no_masks = self.saved_run is not None and not self.saved_run.settings.get("uses_masks")
        self.env_wrapper = partial(wrap_single_env, entry=dict(entry) | ({"mask_source": None} if has_no_masks else {}))
        self.vec_env_wrapper = partial(wrap_as_declared, notation=entry.get("vec_env_wrapper"))
        self.deterministic_eval |= self.algo in ALGORITHMS  # on Atari and MiniGrid, Zoo would explore as it evaluates
        if self.algo in ALGORITHMS and self.vec_env_class is DummyVecEnv:
            self.vec_env_class = LeanVecEnv
        if self.optimize_hyperparameters and not self.continue_training:
            return None
        if self.eval_freq == ZOO_EVAL_FREQ and not any(word.startswith("--eval-f") for word in sys.argv):
            self.eval_freq = self.args.eval_freq = min(ZOO_EVAL_FREQ, max(self.n_timesteps // 10, 1000))  # for a curve
        self.create_log_folder()
        try:
            with StopSignals() as signals, signals.interruptible():
                self.create_callbacks()
                env = self.create_envs(1 if self.algo == "ars" else self.n_envs)
                model = self._make_model(env, entry)
        except Exception as error:
            shutil.rmtree(self.save_path, ignore_errors=True)
            error.args = masked(error.args)  # Gymnasium's errors quote the environment's options
            raise
        is_our_env = str(self.spec.entry_point).startswith("sb3_banana.")
        facts = {name: env.get_attr(name, 0)[0] if is_our_env else None for name in ("backend", "is_banana")}
        if facts["backend"] is not None and not isinstance(model, DoubleDQN):  # our own algorithms say this themselves
            print(f"Back end: {facts['backend']}")
        # args.yml is the only place where record_video looks for env_kwargs.
        facts |= {"env_kwargs": self.env_kwargs or None, "own_code": fingerprint_own_code()}
        self.args = Namespace(**masked(vars(self.args) | facts))
        if arguments := env_attribute(env, "readable_arguments"):  # Zoo's other scripts know only config.yml's wrappers
            own = entry.get("env_wrapper") or []
            if "ReadableObservation" not in str(own):
                entry["env_wrapper"] = [*(own if isinstance(own, list) else [own]), {READABLE: arguments}]
        self._save_config(masked(entry))
        return model, masked(entry)

    def create_log_folder(self) -> None:
        """Give runs that start at the same moment a folder each."""
        try:
            self.folder.path.mkdir(parents=True)
        except FileExistsError:
            stem, _, number = self.save_path.rpartition("_")
            self.save_path = f"{stem}_{int(number) + 1}"
            return self.create_log_folder()
        self.params_path = f"{self.save_path}/{self.env_name}"
        super().create_log_folder()

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        """Zoo would add a second ``VecNormalize`` on finding the statistics of one that a ``vec_env_wrapper`` made."""
        return super()._maybe_normalize(env, eval_env) if self.normalize else env

    def _make_model(self, env: VecEnv, entry: Entry) -> BaseAlgorithm:
        flags: Entry = {"env": env, "seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        if self.saved_run is None:
            model = on_best_device(partial(self.algorithm, **flags, **self._hyperparams), self.device)
        else:
            model = self._load_model(self.saved_run, flags | self._hyperparams, entry)
        if isinstance(model, DoubleDQN):
            model.env_wrapper = entry.get("env_wrapper")
        return model

    def _load_model(self, saved: SavedRun, settings: Entry, entry: Entry) -> BaseAlgorithm:
        if issubclass(self.algorithm, DoubleDQN):  # or `load` would go by the class that the zip names
            settings = settings | {"algorithm_class": entry.get("algorithm_class")}
        model = on_best_device(partial(self.algorithm.load, self.trained_agent, **settings), self.device)
        if isinstance(model, OffPolicyAlgorithm) and saved.folder.replay_buffer.is_file():
            print("Loading replay buffer")
            model.load_replay_buffer(saved.folder.replay_buffer, self.truncate_last_trajectory)
        saved.restore_normalization(model)
        saved.print_changed_settings(model)
        if not isinstance(model, DoubleDQN):
            print(f"As in Zoo, {type(model).__name__} keeps its weights, but its step count and schedules restart.")
            return model
        # A named file may hold the saved value by habit, but whoever types it wants epsilon to start there again.
        if "exploration_initial_eps" in (self.custom_hyperparams or ()):
            model.restart_exploration()
            print(f"Continuing with epsilon set to {model.exploration_rate:g}")
        # A new folder: SB3 would go on in the newest one, which may be another run's.
        model.set_logger(configure_logger(self.verbose, self.tensorboard_log, type(model).__name__))
        return model

    # Training

    def learn(self, model: BaseAlgorithm) -> None:
        """Show progress, save the model whether the run ends by itself, by a signal or by an error, and sum up."""
        if self.algo == "ars" and self.n_envs > 1:  # it trains in processes of its own
            return super().learn(model)
        assert model.env is not None
        progress, signals = self._add_callbacks(model)
        steps_before, start, has_ended = model.num_timesteps, time.monotonic(), False
        try:
            with suppress(KeyboardInterrupt), signals:  # as in Zoo, Ctrl-C is an ordinary way to end a run
                try:
                    with closing(progress), signals.interruptible():
                        model.learn(self.n_timesteps, self.callbacks, **self._options_for_learn(model))
                    has_ended = True
                finally:
                    if has_ended or signals.received or model.num_timesteps != steps_before:
                        self.save_trained_model(model)
                    if has_ended or signals.received:  # after an error, the older model may be the sounder one
                        with suppress(OSError):  # there may be none, or another program may hold it open
                            self.folder.rolling_checkpoint.unlink()
                    self._close(model.env)
        except (EOFError, ConnectionError) as failure:
            if isinstance(model.env.unwrapped, SubprocVecEnv):
                message = "An environment's process has died. If it could say why, its error is above."
                raise SystemExit(message) from failure
            raise
        finally:
            if self.is_saved:
                with suppress(OSError, KeyboardInterrupt):  # the terminal may be gone, or its user tired of waiting
                    is_cut_short = bool(signals.received) or not has_ended
                    print_summary(self, model, progress, time.monotonic() - start, is_cut_short)

    def _add_callbacks(self, model: BaseAlgorithm) -> tuple[Progress, StopSignals]:
        is_default_output = self.verbose == 1 and self.log_interval == -1  # or else SB3's tables, or silence
        threshold = None if self.args.is_banana is False else self.spec.reward_threshold
        progress = Progress(threshold, is_default_output, shows_bar=is_default_output and not self.show_progress)
        signals = StopSignals()
        if self.callbacks and isinstance(evaluation := self.callbacks[-1], EvalCallback) and self.eval_freq > 0:
            evaluation.verbose = int(not is_default_output)
            evaluation.callback = RecordValues(evaluation, self.folder.values) if has_q_values(model) else None
        saver = saving.SaveAlongTheWay(self.folder, self.save_freq if self.save_replay_buffer else 0)
        self.callbacks += [saver, progress, ConvertCallback(lambda *_: not signals.received)]
        return progress, signals

    def _options_for_learn(self, model: BaseAlgorithm) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.log_interval != -1:  # as in Zoo, -1 is the algorithm's default, and below that is never
            options["log_interval"] = self.log_interval if self.log_interval >= 0 else None
        if isinstance(model, DoubleDQN):
            options["reset_num_timesteps"] = not self.continue_training
        return options

    def _close(self, env: VecEnv) -> None:
        close_without_hanging(env)
        for callback in self.callbacks:
            if isinstance(callback, EvalCallback):
                close_without_hanging(callback.eval_env)
            elif isinstance(callback, ProgressBarCallback) and callback.n_calls > 0:
                callback.on_training_end()

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """Save once, though Zoo calls this again after ``learn``. Print nothing, since the terminal may be gone."""
        if not self.is_saved:
            saving.save_model(model, self.folder.final_model, self.folder)
            self.is_saved = True
            if self.save_replay_buffer:
                saving.save_replay_buffer(model, self.folder)

    # Searching

    def hyperparameters_optimization(self) -> None:
        """Zoo's search. Its trials take their algorithm from Zoo's table, so ours stands there while they run."""
        self.storage = self.storage and StudyStorage(self.storage)  # type: ignore[assignment]
        registered, ALGOS[self.algo] = ALGOS[self.algo], self._make_trial_model  # type: ignore[assignment]
        try:
            super().hyperparameters_optimization()
        finally:
            ALGOS[self.algo] = registered

    def _make_trial_model(self, device: str, **settings: Any) -> BaseAlgorithm:
        model = on_best_device(partial(self.algorithm, **settings), device)
        scale_rewards_with_own_gamma(model)
        return model
