"""Training one Zoo setting with many seeds, each in its own process and its own log folder."""

import json
import os
import re
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import Any, NoReturn

import gymnasium as gym
import yaml
from filelock import FileLock, Timeout

from sb3_banana.agents.run_folder import RunFolder, SweepFolder
from sb3_banana.entries import config
from sb3_banana.entries.parsing import parse_values
from sb3_banana.envs.backends import VARIABLES, choose_backend
from sb3_banana.files import atomic_write
from sb3_banana.progress import showing_progress
from sb3_banana.storage.secrets import masked
from sb3_banana.suites import find_spec
from sb3_banana.zoo import is_our_run
from sb3_banana.zoo.own_code import edited_files
from sb3_banana.zoo.signals import StopSignals
from sb3_banana.zoo.trainer import INTERRUPTED

_POLL_SECONDS = 0.5
# Left alone, each process would start a thread for every core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_TRAINER_VARIABLES = _ONE_THREAD | {"PYTHONIOENCODING": "utf-8"}  # for output.txt


@dataclass(frozen=True)
class Sweep:
    """One setting, trained with many seeds."""

    folder: SweepFolder
    algo: str
    env_id: str
    conf: str | None
    zoo_arguments: Sequence[str]

    def with_recorded_settings(self) -> "Sweep":
        """This sweep, with the settings of its finished seeds if our default YAML has changed since they ran."""
        record, recorded_yaml = self.folder.record, self.folder.recorded_yaml
        named = {Path(args.get("conf_file") or recorded_yaml).name for args in self._arguments_of_finished_runs()}
        if self.conf is not None or not record.exists() or named != {recorded_yaml.name}:
            return self
        before = self._recorded()
        if (before["algo"], before["env"]) != (self.algo, self.env_id) or before["conf"] in (None, self.entry()):
            return self
        with atomic_write(recorded_yaml) as file:
            file.write(yaml.safe_dump({self.env_id: before["conf"]}).encode())
        print(
            f"{self.algo}.yml has changed since this sweep began. It keeps its earlier settings, which are in "
            f"{recorded_yaml}. For the new ones, choose another folder with -f."
        )
        return replace(self, conf=str(recorded_yaml))

    def _arguments_of_finished_runs(self) -> list[dict[str, Any]]:
        seeds = filter(self.folder.is_finished, self.folder.seeds())
        return [run.args for seed in seeds for run in RunFolder.all_below(self.folder.logs(seed))]

    def _recorded(self) -> dict[str, Any]:
        """As it would be recorded today. Earlier releases kept numbers such as 5e-4 as text, and kept passwords."""
        before = masked(json.loads(self.folder.record.read_bytes()))
        return before | {"conf": parse_values(before["conf"])} if isinstance(before["conf"], dict) else before

    def claim_folder(self) -> None:
        """Record the setting in sweep.json. Refuse a folder that holds finished seeds of another setting."""
        setting = {"algo": self.algo, "env": self.env_id, "arguments": list(self.zoo_arguments), "conf": self.entry()}
        text, folder = json.dumps(masked(setting), indent=2, default=str), self.folder
        if folder.seeds() and not folder.record.exists():
            raise ValueError(f"{folder.path} holds seed folders that no sweep made. Choose another folder with -f.")
        if any(map(folder.is_finished, folder.seeds())):
            before = self._recorded()
            if changed := [name for name, value in json.loads(text).items() if before.get(name) != value]:
                self._refuse(f"another setting: the {' and '.join(changed)} in {folder.record} differ")
            for args in self._arguments_of_finished_runs():
                self._check_surroundings(args)
        with atomic_write(folder.record) as file:
            file.write(text.encode())

    def _refuse(self, kind_of_seeds: str) -> NoReturn:
        raise ValueError(f"{self.folder.path} holds seeds of {kind_of_seeds}. Choose another folder with -f.")

    def _check_surroundings(self, args: dict[str, Any]) -> None:
        """The same command may run other code of the user's than a finished seed did, or on another back end."""
        if edited := edited_files(args.get("own_code") or {}):
            self._refuse(f"another setting: {', '.join(edited)} has been edited since they were trained")
        if (variable := VARIABLES.get(self.env_id)) and (before := args.get("backend")):
            options = args.get("env_kwargs") or {}
            backend, _ = choose_backend(options.get("executable"), options.get("backend"), variable)
            if backend != before:
                self._refuse(f"the back end {before}, and these would run on {backend} (check {variable})")

    def _zoo_options(self) -> Namespace:
        """Parse the Zoo options that the sweep itself needs, with the abbreviations that Zoo accepts."""
        parser = ArgumentParser(add_help=False)
        parser.add_argument("-tb", "--tensorboard-log", nargs="?")
        parser.add_argument("--gym-packages", nargs="*", default=[])
        return parser.parse_known_args(self.zoo_arguments)[0]

    def entry(self) -> Any:
        """The parsed settings, so that editing a value counts as a change and editing a comment does not."""
        try:
            find_spec(self.env_id, self._zoo_options().gym_packages)
        except (ModuleNotFoundError, gym.error.Error) as error:
            raise ValueError(str(error)) from error
        if self.conf is None and not is_our_run(self.algo, self.env_id):
            return None  # such a run reads Zoo's own file
        name = self.conf or str(config.PRESETS / f"{self.algo}.yml")
        if not Path(name).is_file() and (self.conf is None or not config.is_yaml(name)):
            return self.conf  # one of Zoo's own files, or a module
        if not config.is_yaml(name):
            return Path(name).read_text(encoding="utf-8")
        return config.read_entry(name, self.env_id)[1]

    def start(self, seed: int) -> Popen[bytes]:
        logs = self.folder.logs(seed)
        if logs.exists():  # kept, in a hidden folder that `plot` passes over
            attempts = (self.folder.attempts / f"{logs.name}-{attempt}" for attempt in count(1))
            self.folder.attempts.mkdir(exist_ok=True)
            logs.rename(next(path for path in attempts if not path.exists()))
        logs.mkdir()
        command = [sys.executable, "-u", "-m", "sb3_banana.zoo.trainer", str(os.getpid())]
        command.append(str(self.folder.stop_mark(seed)))
        command += ["--algo", self.algo, "--env", self.env_id]
        command += ["--num-threads", "1", *(["-conf", self.conf] if self.conf else []), *self.zoo_arguments]
        if tensorboard := self._zoo_options().tensorboard_log:  # or parallel seeds could take the same run number
            command.append(f"--tensorboard-log={Path(tensorboard, logs.name)}")
        command += ["--seed", str(seed), f"--log-folder={logs}"]
        with self.folder.output(seed).open("wb") as output:
            return Popen(command, stdin=DEVNULL, stdout=output, stderr=STDOUT, env=os.environ | _TRAINER_VARIABLES)

    def conclude(self, seed: int, exit_code: int) -> str | None:
        """Mark a seed as finished, or else say why it is not."""
        if exit_code == INTERRUPTED:
            return "it was interrupted"
        if exit_code != 0:
            lines = self.folder.output(seed).read_text(encoding="utf-8", errors="replace").strip().splitlines()
            errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|.*: error: ", line)]
            return errors[-1] if errors else f"Zoo ended with exit code {exit_code}"
        self.folder.finished_mark(seed).touch()
        return None


def run_sweep(sweep: Sweep, seeds: Sequence[int], jobs: int | None) -> None:
    """Train those of the seeds that have not finished, ``jobs`` at a time or else one for each core."""
    folder = sweep.folder
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder.lock, timeout=0):
            sweep = sweep.with_recorded_settings()
            sweep.claim_folder()
            if finished := list(filter(folder.is_finished, seeds)):
                print(f"Skipping finished seeds: {', '.join(map(str, finished))}", flush=True)
            if waiting := [seed for seed in seeds if seed not in finished]:
                cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
                jobs = min(jobs or cores, len(waiting))
                print(f"Seeds to train: {len(waiting)}, {jobs} at a time, in {folder.path}", flush=True)
                train_seeds(sweep, waiting, jobs)
    except Timeout:
        raise ValueError(f"Another sweep is running in {folder.path}. Wait for it, or choose another folder.") from None
    if unfinished := [str(seed) for seed in seeds if not folder.is_finished(seed)]:
        raise ValueError(f"Seeds that did not finish: {', '.join(unfinished)}. The same command runs them again.")


def train_seeds(sweep: Sweep, seeds: Sequence[int], jobs: int) -> None:
    """Keep ``jobs`` seeds training, and say how each one ends. No process outlives this call."""
    waiting = list(reversed(seeds))
    running: dict[int, Popen[bytes]] = {}
    with StopSignals() as signals, showing_progress(len(seeds), "Training") as bar:
        try:
            while (waiting or running) and not signals.received:
                while waiting and len(running) < jobs:
                    seed = waiting.pop()
                    running[seed] = sweep.start(seed)
                time.sleep(_POLL_SECONDS)
                for seed in [seed for seed, process in running.items() if process.poll() is not None]:
                    failure = sweep.conclude(seed, running.pop(seed).returncode)
                    outcome = f"failed: {failure} (see {sweep.folder.output(seed)})" if failure else "done"
                    print(f"Seed {seed} {outcome}", flush=True)
                    bar.update()
                    if failure and not RunFolder.all_below(sweep.folder.logs(seed)):
                        waiting.clear()  # Zoo refused the setting, and would do so for every seed
        finally:
            for seed in running:  # in place of a signal, which on Windows would kill a seed before it has saved
                sweep.folder.stop_mark(seed).touch()
            for process in running.values():
                process.wait()
