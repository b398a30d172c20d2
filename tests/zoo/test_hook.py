"""The start-up hook, and Zoo's commands as a user types them. Each of these needs a Python process of its own."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sb3_banana import DoubleDQN

DOCS = Path(__file__).parents[2] / "docs"
# Zoo's record_training and the docs' commands call a bare `python`.
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def python(script, folder, **variables):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True, check=True)


def test_the_hook_imports_nothing_but_itself_at_start_up(tmp_path):
    script = "import sys; del sys.modules['sb3_banana_hook']; before = {*sys.modules}; import sb3_banana_hook\n"
    script += "print({*sys.modules} - before, {'sb3_banana', 'gymnasium', 'numpy', 'torch'} & before)"
    assert python(script, tmp_path).stdout == "{'sb3_banana_hook'} set()\n"


@pytest.mark.parametrize(("switch", "registered"), [("", True), ("1", False)])
def test_the_hook_only_warns_of_a_failure_and_can_be_switched_off(tmp_path, switch, registered):
    (tmp_path / "rl_zoo3.py").write_text("")  # a Zoo that lacks everything
    result = python("import rl_zoo3; print('still running')", tmp_path, SB3_BANANA_NO_HOOK=switch)
    assert result.stdout == "still running\n"
    assert ("could not register with RL Zoo" in result.stderr) == registered


def test_ppo_on_cartpole_is_as_it_was(tmp_path):
    script = """
import sys, zipfile, hashlib, pathlib
from rl_zoo3 import ALGOS
from rl_zoo3.train import train
print('ddqn' in ALGOS)
sys.argv[1:] = '--algo ppo --env CartPole-v1 -n 64 --seed 0 --verbose 0 -params n_epochs:1'.split()
train()
run = pathlib.Path('logs/ppo/CartPole-v1_1')
print(sorted(map(str, run.rglob('*'))), [file.read_text() for file in sorted(run.glob('*/*.yml'))])
print(hashlib.sha256(zipfile.ZipFile(run / 'CartPole-v1.zip').read('policy.pth')).hexdigest())
"""
    outputs = []
    for switch in ("0", "1"):
        (tmp_path / switch).mkdir()
        outputs.append(python(script, tmp_path / switch, SB3_BANANA_NO_HOOK=switch).stdout.split("\n", 1))
    assert [outputs[0][0], outputs[1][0]] == ["True", "False"]
    assert outputs[0][1] == outputs[1][1]


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_the_quoting_in_the_docs_works_in_a_shell(tmp_path):
    section = (DOCS / "training.md").read_text().split("## Quoting")[1]
    command = re.search(r"```bash\n(.*?)\n```", section, re.DOTALL)[1]
    subprocess.run(f"{command} -n 100", shell=True, cwd=tmp_path, env=ENVIRONMENT, check=True)
    run = tmp_path / "logs/ddqn/Banana-v0_1"
    model = DoubleDQN.load(run / "Banana-v0.zip")
    assert (model.target_rule, model.tau, model.policy.net_arch) == ("double", 0.01, [64, 64])
    assert "wall_friction: false" in (run / "Banana-v0/args.yml").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("number", "status", "options"),
    [(signal.SIGTERM, 143, []), (signal.SIGINT, 0, ["--vec-env", "subproc", "-params", "n_envs:2"])],
    ids=["SIGTERM", "Ctrl-C with subprocesses"],
)
def test_a_signal_leaves_a_loadable_model(tmp_path, number, status, options):
    command = ["rl_zoo3", "train", "--algo", "ddqn", "--env", "Banana-v0", "--save-replay-buffer", "--eval-freq", "-1"]
    run = tmp_path / "logs/ddqn/Banana-v0_1"

    def with_default_sigint():  # a test run in the background would pass on an ignored one
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    launch = {"cwd": tmp_path, "env": ENVIRONMENT, "start_new_session": True, "preexec_fn": with_default_sigint}
    with subprocess.Popen([*command, *options], **launch) as process:
        try:
            monitor = run / "0.monitor.csv"
            while process.poll() is None and not (monitor.exists() and len(monitor.read_text().splitlines()) > 3):
                time.sleep(0.05)
            os.killpg(process.pid, number)  # as a terminal or a scheduler does
            assert process.wait(120) == status
        finally:
            process.kill()
    model = DoubleDQN.load(run / "Banana-v0.zip")
    model.load_replay_buffer(run / "replay_buffer.pkl")
    assert 300 < model.num_timesteps < 600_000 and model.replay_buffer.size() >= 300
