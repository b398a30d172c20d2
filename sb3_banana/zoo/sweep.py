"""Training one Zoo setting with many seeds, each in its own process and its own log folder."""

import json
import os
import re
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from ast import literal_eval
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import Any

import gymnasium as gym
import yaml

from sb3_banana.agents.zoo_files import read_zoo_file
from sb3_banana.analysis.runs import read_run
from sb3_banana.envs.backends import VARIABLES, choose_backend
from sb3_banana.files import atomic_write
from sb3_banana.zoo import config
from sb3_banana.zoo.signals import StopSignals
from sb3_banana.zoo.trainer import INTERRUPTED
from sb3_banana.zoo.wraps import is_our_run

_POLL_SECONDS = 0.5
_SAVING_SECONDS = 15
# Left alone, each process would start a thread for every core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_TRAINER_VARIABLES = _ONE_THREAD | {"PYTHONIOENCODING": "utf-8"}  # for output.txt


@dataclass(frozen=True)
class Sweep:
    """One setting, trained with many seeds. Seed N has ``folder/seedN`` as Zoo's log folder."""

    folder: Path
    algo: str
    env_id: str
    conf: str | None
    zoo_arguments: Sequence[str]

    def logs(self, seed: int) -> Path:
        return self.folder / f"seed{seed}"

    def output(self, seed: int) -> Path:
        return self.logs(seed) / "output.txt"

    def is_finished(self, seed: int) -> bool:
        return (self.logs(seed) / "finished").exists()

    def with_recorded_settings(self) -> "Sweep":
        """This sweep, with the settings of its finished seeds if our default YAML has changed since they ran."""
        record, recorded_yaml = self.folder / "sweep.json", self.folder / "recorded.yml"
        named = {Path(args.get("conf_file") or recorded_yaml).name for args in self._arguments_of_finished_runs()}
        if self.conf is not None or not record.exists() or named != {recorded_yaml.name}:
            return self
        before = json.loads(record.read_bytes())
        if (before["algo"], before["env"]) != (self.algo, self.env_id) or before["conf"] in (None, self._entry()):
            return self
        with atomic_write(recorded_yaml) as file:
            file.write(yaml.safe_dump({self.env_id: before["conf"]}).encode())
        return replace(self, conf=str(recorded_yaml))

    def _arguments_of_finished_runs(self) -> list[dict[str, Any]]:
        runs = (run for mark in self.folder.glob("seed*/finished") for run in mark.parent.glob("*/*/"))
        return [read_zoo_file(run, "args.yml") for run in runs]

    def claim_folder(self) -> None:
        """Record the setting in sweep.json. Refuse a folder that holds finished seeds of another setting."""
        setting = {"algo": self.algo, "env": self.env_id, "arguments": list(self.zoo_arguments), "conf": self._entry()}
        text, record = json.dumps(setting, indent=2, default=str), self.folder / "sweep.json"
        if not record.exists() and any(self.folder.glob("seed*")):
            raise ValueError(f"{self.folder} holds seed folders that no sweep made. Choose another folder with -f.")
        if any(self.folder.glob("seed*/finished")):
            before = json.loads(record.read_bytes())
            if changed := [name for name, value in json.loads(text).items() if before.get(name) != value]:
                raise ValueError(
                    f"{self.folder} holds seeds of another setting: the {' and '.join(changed)} in {record} differ. "
                    "Choose another folder with -f."
                )
            self._check_backend(setting["conf"])
        with atomic_write(record) as file:
            file.write(text.encode())

    def _check_backend(self, entry: Any) -> None:
        """The same command can run on another back end, since an environment variable may name a player."""
        if self.env_id not in VARIABLES:
            return
        options = dict(config.parse_numbers(entry).get("env_kwargs") or {}) if isinstance(entry, dict) else {}
        for name, _, value in (pair.partition(":") for pair in self._zoo_options().env_kwargs):
            with suppress(ValueError, SyntaxError):  # Zoo takes any expression
                options[name] = literal_eval(value)
        variable = VARIABLES[self.env_id]
        backend, _ = choose_backend(options.get("executable"), options.get("backend"), variable)
        for before in (args.get("backend") for args in self._arguments_of_finished_runs()):
            if before not in (None, backend):
                raise ValueError(
                    f"{self.folder} holds seeds from the back end {before}, and these would run on {backend}. "
                    f"Check {variable}, or choose another folder with -f."
                )

    def _zoo_options(self) -> Namespace:
        """Parse the Zoo options that the sweep itself needs, with the abbreviations that Zoo accepts."""
        parser = ArgumentParser(add_help=False)
        parser.add_argument("-tb", "--tensorboard-log", nargs="?")
        parser.add_argument("--env-kwargs", nargs="*", default=[])
        return parser.parse_known_args(self.zoo_arguments)[0]

    def _entry(self) -> Any:
        """The parsed settings, so that editing a value counts as a change and editing a comment does not."""
        if self.env_id not in gym.registry:
            import_module("rl_zoo3.import_envs")
        if self.conf is None and not is_our_run(self.algo, self.env_id):
            return None  # such a run reads Zoo's own file
        name = self.conf or str(config.PRESETS / f"{self.algo}.yml")
        if not Path(name).is_file() and (self.conf is None or not config.is_yaml(name)):
            return self.conf  # one of Zoo's own files, or a module
        if not config.is_yaml(name):
            return Path(name).read_text(encoding="utf-8")
        is_atari = "AtariEnv" in str(getattr(gym.registry.get(self.env_id), "entry_point", ""))
        return config.read_entry(name, self.env_id, is_atari)[1]

    def start(self, seed: int) -> Popen[bytes]:
        logs = self.logs(seed)
        if logs.exists():  # kept, in a hidden folder that `plot` passes over
            attempts = (self.folder / ".unfinished" / f"{logs.name}-{attempt}" for attempt in count(1))
            (self.folder / ".unfinished").mkdir(exist_ok=True)
            logs.rename(next(path for path in attempts if not path.exists()))
        logs.mkdir()
        command = [sys.executable, "-u", "-m", "sb3_banana.zoo.trainer", str(os.getpid())]
        command += ["--algo", self.algo, "--env", self.env_id]
        command += ["--num-threads", "1", *(["-conf", self.conf] if self.conf else []), *self.zoo_arguments]
        if tensorboard := self._zoo_options().tensorboard_log:  # or parallel seeds could take the same run number
            command.append(f"--tensorboard-log={Path(tensorboard, logs.name)}")
        command += ["--seed", str(seed), f"--log-folder={logs}"]
        with self.output(seed).open("wb") as output:
            return Popen(command, stdin=DEVNULL, stdout=output, stderr=STDOUT, env=os.environ | _TRAINER_VARIABLES)

    def conclude(self, seed: int, exit_code: int) -> str | None:
        """Mark a seed as finished, or else say why it is not."""
        if exit_code == INTERRUPTED:
            return "it was interrupted"
        if exit_code != 0:
            lines = self.output(seed).read_text(encoding="utf-8", errors="replace").strip().splitlines()
            errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|.*: error: ", line)]
            return errors[-1] if errors else f"Zoo ended with exit code {exit_code}"
        (self.logs(seed) / "finished").touch()
        return None

    def fraction_done(self, seed: int) -> float:
        try:
            run = read_run(self.logs(seed))
            return min(run.lengths.sum() / float(run.settings["n_timesteps"]), 1.0)
        except (OSError, ValueError, KeyError):  # Zoo is still writing its first files
            return 0.0


def train_seeds(
    sweep: Sweep,
    seeds: Sequence[int],
    jobs: int,
    on_end: Callable[[int, str | None], None],
    on_tick: Callable[[list[int]], None],
) -> None:
    """Keep ``jobs`` seeds training. No process outlives this call.

    :param on_end: Gets a seed, and why it failed if it did.
    :param on_tick: Gets the seeds that are training, twice a second.
    """
    waiting = list(reversed(seeds))
    running: dict[int, Popen[bytes]] = {}
    with StopSignals() as signals:
        try:
            while (waiting or running) and not signals.received:
                while waiting and len(running) < jobs:
                    seed = waiting.pop()
                    running[seed] = sweep.start(seed)
                time.sleep(_POLL_SECONDS)
                for seed in [seed for seed, process in running.items() if process.poll() is not None]:
                    failure = sweep.conclude(seed, running.pop(seed).returncode)
                    on_end(seed, failure)
                    if failure and not any(sweep.logs(seed).glob("*/*/*/args.yml")):
                        waiting.clear()  # Zoo refused the setting, and would do so for every seed
                on_tick(list(running))
            # A terminal's Ctrl-C has reached the runs too. Ending them now could cut their saving short.
            deadline = time.monotonic() + _SAVING_SECONDS * (signal.SIGINT in signals.received)
            while time.monotonic() < deadline and any(process.poll() is None for process in running.values()):
                time.sleep(_POLL_SECONDS)
        finally:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.wait()
