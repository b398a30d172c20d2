"""Zoo runs that are hit by signals at random moments. Each must end, and leave a model that loads and continues.

python -m benchmarks.stopping [--runs 40] [--cold 4] [--seed 0]     (Linux and macOS)
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.common import ONE_THREAD, describe_machine, print_table
from sb3_banana import DoubleDQN

COMMAND = "-u -m rl_zoo3.train --algo ddqn --env Banana-v0 --save-replay-buffer --save-freq 2000 --eval-freq 2000"
# The line of the log after which a run is hit, and the most CPU seconds that it may use in between.
PHASES = {
    "starting": ("", 4.0),
    "compiling": ("Log path:", 12.0),
    "training": ("Back end:", 1.5),
    "training in subprocesses": ("Back end:", 1.5),
}
LEARNING_HAS_STARTED = "Back end:"
MOST_SECONDS_TO_END = 60


def start(folder: Path, phase: str) -> psutil.Popen:
    arguments = COMMAND.split() + (["--vec-env", "subproc"] if "subprocesses" in phase else [])
    empty_cache = {"NUMBA_CACHE_DIR": str(folder / "cache")} if phase == "compiling" else {}
    with (folder / "output.txt").open("wb") as output:
        return psutil.Popen(
            [sys.executable, *arguments, "-f", str(folder)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | ONE_THREAD | empty_cache,
            start_new_session=True,
        )


def hit_one_run(folder: Path, phase: str, dice: random.Random) -> list[object]:
    """A row of the table. Its last cell is what went wrong."""
    signals = dice.choices([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], k=dice.choice([1, 2]))
    line, most_seconds = PHASES[phase]
    process, log = start(folder, phase), folder / "output.txt"
    while line not in log.read_text(encoding="utf-8") and process.poll() is None:
        time.sleep(0.02)
    moment = sum(process.cpu_times()[:2]) + dice.uniform(0, most_seconds)  # in CPU time, so load does not move it
    while process.poll() is None and sum(process.cpu_times()[:2]) < moment:
        time.sleep(0.01)
    had_started = LEARNING_HAS_STARTED in log.read_text(encoding="utf-8")
    family, hit_at = [process, *process.children(recursive=True)], time.monotonic()
    for number in signals:
        if process.poll() is None:
            os.killpg(process.pid, number)  # as a terminal or a scheduler does
            time.sleep(dice.uniform(0, 0.1))
    left = processes_left(family)
    seconds = time.monotonic() - hit_at
    for straggler in left:
        straggler.kill()
    process.wait()

    saved, steps = folder / "ddqn/Banana-v0_1/Banana-v0.zip", None
    problem = f"{len(left)} processes stayed" if left else "no model" if had_started and not saved.exists() else ""
    if saved.exists():
        model = DoubleDQN.load(saved, make_vec_env("Banana-v0"), verbose=0)
        model.load_replay_buffer(saved.with_name("replay_buffer.pkl"))
        steps, updates = model.num_timesteps, model._n_updates
        if model.learn(400, reset_num_timesteps=False)._n_updates == updates:
            problem = "it did not learn when continued"
    return [phase, " ".join(number.name for number in signals), f"{seconds:.1f}", steps, problem]


def processes_left(family: list[psutil.Process]) -> list[psutil.Process]:
    def is_alive(process: psutil.Process) -> bool:
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + MOST_SECONDS_TO_END
    while (left := list(filter(is_alive, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--cold", type=int, default=4, help="how many of them start with an empty cache")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on ignored signals
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    phases = ["compiling"] * args.cold + ["starting", "training in subprocesses"] * (args.runs // 10)
    phases += ["training"] * (args.runs - len(phases))
    DoubleDQN("MlpPolicy", "Banana-v0").learn(400)  # fills the cache for the other runs
    dice, rows = random.Random(args.seed), []
    for phase in phases:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(hit_one_run(Path(folder), phase, dice))
            if rows[-1][-1]:
                print(rows[-1], Path(folder, "output.txt").read_text(encoding="utf-8"), flush=True)
    print(describe_machine(), end="\n\n")
    print_table(["Hit while", "Signals", "Seconds to end", "Saved at step", "Problem"], rows)
    failed = sum(bool(row[-1]) for row in rows)
    print(f"\n{len(rows) - failed} of {len(rows)} runs ended well")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
