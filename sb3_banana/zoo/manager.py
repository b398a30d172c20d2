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

import optuna
from rl_zoo3 import exp_manager
from rl_zoo3.callbacks import TrialEvalCallback
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, get_callback_list
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback, ProgressBarCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.checks import ALGORITHMS
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.vec_env import LeanVecEnv
from sb3_banana.masking import masked
from sb3_banana.records.vector import env_attribute
from sb3_banana.suites import find_spec
from sb3_banana.zoo import config, saving
from sb3_banana.zoo.builder import algorithm_of, on_best_device, wrap_single_env
from sb3_banana.zoo.continuing import SavedRun
from sb3_banana.zoo.evaluations import record_values
from sb3_banana.zoo.own_code import fingerprint_own_code
from sb3_banana.zoo.parsing import Entry, parse_switches, parse_values, with_objects
from sb3_banana.zoo.progress import Progress
from sb3_banana.zoo.search import StudyStorage
from sb3_banana.zoo.signals import StopSignals, close_without_hanging
from sb3_banana.zoo.summary import print_summary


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
        # A run that is continued with another class leaves the settings of its earlier class behind.
        entry = {name: entry[name] for name in entry if name in changes or name in config.allowed_keys(self.algorithm)}
        config.check_entry(entry, self.algorithm, required=["policy", "n_timesteps"])
        pprint(masked(entry))
        self._choose_env_kwargs(entry)

        applied = {name: value for name, value in entry.items() if value is not None or name not in config.ZOO_KEYS}
        applied.pop("algorithm_class", None)
        if self.saved_run is not None:  # `load` takes the other settings from the zip, where they are exact
            needed = {*changes, *config.ZOO_KEYS} - {"policy", "policy_kwargs"}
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

    # Setting up

    def setup_experiment(self) -> tuple[BaseAlgorithm, Entry] | None:
        """Zoo's steps, but with the user's own class on the best device. A refused run leaves no folder behind."""
        find_spec(self.env_name.gym_id)
        sys.orig_argv[:] = masked(sys.orig_argv)  # Zoo copies it into command.txt and into a study
        settings, entry = self.read_hyperparameters()
        self._hyperparams, _, self.callbacks, self.vec_env_wrapper = self._preprocess_hyperparams(settings)
        self.env_wrapper = partial(wrap_single_env, entry=entry)
        if self.algo in ALGORITHMS and self.vec_env_class is DummyVecEnv:
            self.vec_env_class = LeanVecEnv
        if self.optimize_hyperparameters and not self.continue_training:
            return None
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
        facts = {name: env_attribute(env, name) if self._is_our_env() else None for name in ("backend", "is_banana")}
        if facts["backend"] is not None and not isinstance(model, DoubleDQN):  # our own algorithms say this themselves
            print(f"Back end: {facts['backend']}")
        # args.yml is the only place where record_video looks for env_kwargs.
        facts |= {"env_kwargs": self.env_kwargs or None, "own_code": fingerprint_own_code()}
        self.args = Namespace(**masked(vars(self.args) | facts))
        self._save_config(masked(entry))
        return model, masked(entry)

    def _is_our_env(self) -> bool:
        return self.entry_point(self.env_name.gym_id).startswith("sb3_banana.")

    def create_log_folder(self) -> None:
        """Give runs that start at the same moment a folder each."""
        self.save_path = saving.claim_run_folder(self.save_path)
        self.params_path = f"{self.save_path}/{self.env_name}"
        super().create_log_folder()

    def _make_model(self, env: VecEnv, entry: Entry) -> BaseAlgorithm:
        flags = {"env": env, "seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        if self.saved_run is None:
            model = on_best_device(partial(self.algorithm, **flags, **self._hyperparams), self.device)
        else:
            model = self._load_model(self.saved_run, flags | self._hyperparams, entry)
        if isinstance(model, DoubleDQN):
            model.env_wrapper, model.algorithm_class = entry.get("env_wrapper"), entry.get("algorithm_class")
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
        progress, signals = self._add_callbacks(model.env)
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
                        self.folder.rolling_checkpoint.unlink(missing_ok=True)
                    self._close(model.env)
        except (EOFError, ConnectionError) as failure:
            if isinstance(model.env.unwrapped, SubprocVecEnv):
                message = "An environment's process has died. If it could say why, its error is above."
                raise SystemExit(message) from failure
            raise
        finally:
            if self.is_saved and self.verbose > 0:
                with suppress(OSError, KeyboardInterrupt):  # the terminal may be gone, or its user tired of waiting
                    is_cut_short = bool(signals.received) or not has_ended
                    print_summary(self, model, progress, time.monotonic() - start, is_cut_short)

    def _add_callbacks(self, env: VecEnv) -> tuple[Progress, StopSignals]:
        is_default_output = self.verbose == 1 and self.log_interval == -1  # or else SB3's tables, or silence
        threshold = getattr(env_attribute(env, "spec"), "reward_threshold", None)
        progress = Progress(threshold, replaces_tables=is_default_output, allows_bar=not self.show_progress)
        signals = StopSignals()
        for evaluation in self.callbacks:
            if isinstance(evaluation, EvalCallback) and is_default_output:
                evaluation.verbose = 0
        record_values(self.callbacks)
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
            saving.save_model(model, self.folder.path_for_final_model, self.folder)
            self.is_saved = True
            if self.save_replay_buffer:
                saving.save_replay_buffer(model, self.folder)

    # Searching

    def hyperparameters_optimization(self) -> None:
        self.storage = self.storage and StudyStorage(self.storage)  # type: ignore[assignment]
        super().hyperparameters_optimization()

    def objective(self, trial: optuna.Trial) -> float:
        """Zoo's trial, but with the user's own class on the best device."""
        if self.algo not in ALGORITHMS:
            return super().objective(trial)
        settings = self._hyperparams | HYPERPARAMS_SAMPLER[self.algo](trial, self.n_actions, self.n_envs, {})
        path = self.optimization_log_path and str(Path(self.optimization_log_path, f"trial_{trial.number}"))
        with (
            closing(self.create_envs(self.n_envs, no_log=True)) as env,
            closing(self.create_envs(self.n_eval_envs, eval_env=True)) as eval_env,
        ):
            verbose = self.verbose if self.verbose >= 2 else 0
            model = on_best_device(partial(self.algorithm, env=env, verbose=verbose, **settings), self.device)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                normalizer.gamma = settings["gamma"]
            evaluation = TrialEvalCallback(
                eval_env,
                trial,
                n_eval_episodes=self.n_eval_episodes,
                eval_freq=max(self.n_timesteps // self.n_evaluations // self.n_envs, 1),
                deterministic=self.deterministic_eval,
                best_model_save_path=path,
                log_path=path,
            )
            try:
                model.learn(self.n_timesteps, [*get_callback_list({"callback": self.specified_callbacks}), evaluation])
            except ValueError as error:  # such as a loss that is no longer finite
                raise optuna.TrialPruned(str(error)) from error
        if evaluation.is_pruned:
            raise optuna.TrialPruned
        return evaluation.last_mean_reward
