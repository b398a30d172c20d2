"""No player outlives its environment, and Python always exits."""

import gc
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gymnasium as gym
import psutil
import pytest

from tests.systems import WINDOWS, WINE, needs_fork
from tests.unity.stand_ins import eventually, launches, leftovers, make_player


def listening():
    return {c.laddr for c in psutil.Process().net_connections("tcp") if c.status == psutil.CONN_LISTEN}


@contextmanager
def python_running(code, executable):
    start = "import os, sys, time, gymnasium\nenv = gymnasium.make('sb3_banana:Banana-v0', executable=sys.argv[1])\n"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", start + code, executable], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_50_cycles_leave_no_process_thread_port_or_folder(tmp_path, monkeypatch):
    players = [make_player(tmp_path, kind, folder=kind, counting=True) for kind in ("api4", "mlagents")]
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    this = psutil.Process()

    def cycle(number):
        with gym.make("Banana-v0", executable=players[number % 2]) as env:
            assert any(scratch.iterdir())
            if number % 5:  # and sometimes a close before the first reset
                env.reset(seed=0)
                env.step(0)

    cycle(1)  # gRPC keeps a few threads and files of its own once it has been used
    gc.collect()
    children, threads, ports = set(this.children()), set(threading.enumerate()), listening()
    open_files = this.num_handles if WINDOWS else this.num_fds
    files, native_threads = open_files(), this.num_threads()
    for number in range(50):
        cycle(number)
    assert sum(len(launches(player)) for player in players) == 51
    assert set(this.children()) <= children
    assert listening() <= ports
    assert list(scratch.iterdir()) == []
    assert eventually(lambda: set(threading.enumerate()) <= threads)
    assert eventually(lambda: open_files() <= files + 10 and this.num_threads() <= native_threads + 10)


@pytest.mark.skipif(WINE, reason="Wine does not list a process's ports")
def test_the_port_is_on_loopback_and_the_player_needs_no_proxy_to_reach_it(tmp_path, monkeypatch, make_env, kind):
    monkeypatch.setenv("http_proxy", "unused")
    executable = make_player(tmp_path, kind, counting=True)
    before = listening()
    make_env(executable)
    (address,), (run,) = listening() - before, launches(executable)
    assert address.ip in ("127.0.0.1", "::ffff:127.0.0.1")
    assert run["arguments"].count(str(address.port)) == 2
    assert run["proxy"] is None


@pytest.mark.parametrize(("fault", "quits"), [(None, True), ("ignore_quit", False)])
def test_close_asks_the_player_to_quit_and_then_kills_it(tmp_path, make_env, fault, quits):
    executable = make_player(tmp_path, counting=True, fault=fault)
    env = make_env(executable)
    env.reset()
    env.close()
    assert leftovers(executable) == []
    assert launches(executable)[0].get("quit", False) == quits


def test_a_forgotten_env_takes_its_player_with_it(tmp_path, kind):
    executable = make_player(tmp_path, kind, counting=True)
    gym.make("Banana-v0", executable=executable).reset(seed=0)
    gc.collect()
    assert (len(launches(executable)), leftovers(executable)) == (1, [])


def test_a_player_outlives_the_thread_that_made_it_and_closes_on_another(tmp_path, make_env):
    executable = make_player(tmp_path, counting=True)
    with ThreadPoolExecutor(1) as pool:
        env = pool.submit(make_env, executable).result()
    env.reset()
    assert env.step(2)[1] == 2
    with ThreadPoolExecutor(1) as pool:
        pool.submit(env.close).result()
    assert leftovers(executable) == []


@pytest.mark.parametrize(
    ("kind", "code", "exit_code"),
    [
        ("api4", "", 0),
        ("api4", "env.reset(); 1 / 0", 1),
        ("mlagents", "env.reset(seed=0)", 0),
    ],
    ids=["never reset", "exception", "no close"],
)
def test_python_exits_and_ends_the_player(tmp_path, kind, code, exit_code):
    executable = make_player(tmp_path, kind, counting=True, fault="ignore_quit")
    with python_running(code, executable) as process:
        _, errors = process.communicate(timeout=50)
    assert process.returncode == exit_code
    assert errors.endswith("division by zero\n") if exit_code else errors == ""
    assert (len(launches(executable)), leftovers(executable)) == (1, [])


@pytest.mark.parametrize("ending", [signal.SIGTERM] if WINDOWS else [signal.SIGINT, signal.SIGKILL])
def test_a_signal_in_the_middle_of_a_step_ends_even_a_stuck_player(tmp_path, ending):
    executable = make_player(tmp_path, counting=True, fault="stall", fault_step=1)
    # A shell that starts the tests in the background switches Ctrl-C off.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); env.reset(); env.step(0)"
    with python_running(code, executable) as process:
        assert eventually(lambda: any(run.get("stalled") for run in launches(executable)))
        process.send_signal(ending)  # on Windows, SIGTERM kills at once
        assert process.wait(30) == (1 if WINDOWS else -ending)
    assert eventually(lambda: not leftovers(executable), seconds=10)


@needs_fork
def test_a_forked_child_neither_ends_the_player_nor_keeps_it_alive(tmp_path):
    executable = make_player(tmp_path, counting=True, fault="ignore_quit")
    code = (
        "env.reset()\n"
        "if os.fork() == 0: env.close(); os._exit(0)\n"
        "os.wait(); print(env.step(2)[1], flush=True)\n"
        "if os.fork() == 0: sys.stdin.read()\n"  # lives until the test closes the pipe
        "os._exit(0)"
    )
    with python_running(code, executable) as process:
        assert process.stdout.readline() == "2.0\n"
        assert eventually(lambda: not leftovers(executable), seconds=10)
