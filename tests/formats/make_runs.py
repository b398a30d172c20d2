"""Writes small Zoo run folders and a sweep: ``python -m tests.formats.make_runs``, once per format version."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch as th

from sb3_banana import import_checkpoint, make_env
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.ddqn.saving import FORMAT_VERSION

SMALL = '-n 900 -params buffer_size:100 "policy_kwargs:dict(net_arch=[4])"'
SMALL_CNN = '"policy_kwargs:dict(features_extractor_kwargs=dict(features_dim=4, n_filters=1))"'
# Each run's folder, with the Zoo flags that make it.
RUNS = {
    "ddqn/Banana-v0_1": f"{SMALL} tau:0.01 --env-kwargs wall_friction:False --save-replay-buffer --eval-freq 450",
    "ddqn/CartPole-v1_1": f"{SMALL} normalize:True learning_starts:100",
    "ddqn/VisualBanana-v0_1": f"-n 900 -params n_envs:1 buffer_size:100 learning_starts:700 {SMALL_CNN}",
    "rainbow/Banana-v0_1": f"{SMALL} n_atoms:5 --save-replay-buffer",
}


def run(folder, command):
    subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, check=True)


def first_q_values(run_folder):
    """For an episode's first observation, so that they depend on the weights and on the rebuilt environment."""
    model = load_model(run_folder)
    return q_values(model, make_env(model).reset(seed=0)[0]).tolist()


if __name__ == "__main__":
    folder = Path(__file__).parent / str(FORMAT_VERSION)
    for name, flags in RUNS.items():
        algo, env_id = name.removesuffix("_1").split("/")
        run(folder, f"rl_zoo3.train --algo {algo} --env {env_id} --seed 1 -f zoo {flags}")
    run(folder, f"sb3_banana sweep --seeds 1-2 -f sweep {SMALL}")
    (folder / "sweep/.lock").unlink(missing_ok=True)
    for log in (*folder.rglob("command.txt"), *folder.rglob("output.txt")):  # these name the folder of the install
        log.write_text(re.sub(r"/\S*/(?=rl_zoo3/|hyperparams/|python)", "", log.read_text()))
    with tempfile.TemporaryDirectory() as scratch:
        network = th.nn.Sequential(th.nn.Linear(37, 4), th.nn.ReLU(), th.nn.Linear(4, 4))
        th.save(network.state_dict(), Path(scratch, "checkpoint.pth"))
        import_checkpoint(Path(scratch, "checkpoint.pth")).save(folder / "imported.zip")
    values = {name: first_q_values(folder / "zoo" / name) for name in RUNS}
    (folder / "zoo.json").write_text(json.dumps(values) + "\n")
