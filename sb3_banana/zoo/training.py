"""One training run under Zoo: its callbacks, saving it however it ends, and its summary."""

import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import env_attribute
from sb3_banana.zoo import runs
from sb3_banana.zoo.evaluations import record_values
from sb3_banana.zoo.progress import Display, Progress, can_show_bar
from sb3_banana.zoo.signals import StopSignals
from sb3_banana.zoo.summary import print_summary


def train_and_save(zoo_learn: Callable[..., None], manager: Any, model: BaseAlgorithm) -> None:
    """Run Zoo's ``learn``. Save the model whether that ends by itself, by a signal or by an error."""
    assert model.env is not None
    threshold = getattr(env_attribute(model.env, "spec"), "reward_threshold", None)
    evaluations = [callback for callback in manager.callbacks if isinstance(callback, EvalCallback)]
    record_values(manager.callbacks)
    progress, signals = Progress(_choose_display(manager)), StopSignals()
    if progress.display is not None:
        for evaluation in evaluations:
            evaluation.verbose = 0
    manager.callbacks += [
        *_saving_callbacks(manager, model),
        progress,
        ConvertCallback(lambda *_: not signals.received),
    ]
    steps_before, start, has_ended = model.num_timesteps, time.monotonic(), False
    try:
        with suppress(KeyboardInterrupt), signals:  # as in Zoo, Ctrl-C is an ordinary way to end a run
            try:
                with closing(progress), signals.interruptible():
                    zoo_learn(manager, _stand_in(model, manager.continue_training))
                has_ended = True
            finally:
                if has_ended or signals.received or model.num_timesteps != steps_before:
                    _save(manager, model)
                for env in (model.env, *(evaluation.eval_env for evaluation in evaluations)):
                    runs.close_without_hanging(env)
    except (EOFError, ConnectionError) as failure:
        if runs.uses_subprocesses(model.env):
            raise SystemExit("An environment's process has died. If it could say why, its error is above.") from failure
        raise
    finally:
        if getattr(manager, "is_saved", False) and manager.verbose > 0:
            with suppress(OSError, KeyboardInterrupt):  # the terminal may be gone, or its user tired of waiting
                is_cut_short = bool(signals.received) or not has_ended
                print_summary(manager, model, progress, threshold, time.monotonic() - start, is_cut_short)


def _choose_display(manager: Any) -> Display:
    if manager.verbose != 1 or manager.log_interval != -1:  # the user has asked for SB3's tables, or for silence
        return None
    return "bar" if can_show_bar() and not manager.show_progress else "lines"  # --progress brings its own bar


def _saving_callbacks(manager: Any, model: BaseAlgorithm) -> list[Any]:
    folder = Path(manager.save_path)
    callbacks: list[Any] = [runs.SaveWhenSolved(folder)] if isinstance(model, DoubleDQN) else []
    if manager.save_freq > 0 and manager.save_replay_buffer:
        callbacks.append(runs.SaveBufferAtCheckpoints(folder, manager.save_freq))
    return callbacks


def _stand_in(model: BaseAlgorithm, is_continued: bool) -> SimpleNamespace:
    """What Zoo's ``learn`` gets in place of the model. Zoo would close the environment first, which can hang."""
    options: dict[str, Any] = {"reset_num_timesteps": not is_continued} if isinstance(model, DoubleDQN) else {}
    learn = partial(model.learn, **options)
    return SimpleNamespace(learn=learn, env=SimpleNamespace(close=lambda: None), policy=model.policy)


def _save(manager: Any, model: BaseAlgorithm) -> None:
    # Zoo would print first, which fails once the terminal is gone, and would overwrite a checkpoint's buffer in place.
    with redirect_stdout(None), patch.object(manager, "save_replay_buffer", False):
        manager.save_trained_model(model)
    manager.is_saved = True
    if manager.save_replay_buffer:
        runs.save_replay_buffer(model, Path(manager.save_path))
