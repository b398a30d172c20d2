"""Runs unityagents 0.4.0, Unity's own API-4 client, which needs a Python environment of its own.

``run`` starts this same file as a script under that environment's Python.
"""

import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VARIABLE = "UNITYAGENTS_PYTHON"


def play(python, executable, seed, episodes):
    """For each list of actions in ``episodes``: its observations, rewards, flags, and the seconds its steps took."""
    return run(python, "play", json.dumps([str(executable), seed, episodes]))


def run(python, script, *arguments):
    """Run a script that imports unityagents, and return what it has written to result.json."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(python).absolute(), "-I", __file__, script, *arguments]
        subprocess.run(command, cwd=folder, check=True, timeout=300)
        return json.loads(Path(folder, "result.json").read_text())


def _on_loopback_only(grpc):
    """unityagents would listen on every interface."""
    make_server = grpc.server

    def server(*args, **kwargs):
        made = make_server(*args, **kwargs)
        listen = made.add_insecure_port
        made.add_insecure_port = lambda address: listen(address.replace("[::]", "127.0.0.1"))
        return made

    grpc.server = server


def _play_here(executable, seed, episodes):
    from unityagents import UnityEnvironment

    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    env = UnityEnvironment(executable, base_port=free_port, seed=seed, no_graphics=True)
    results = []
    for actions in episodes:
        infos = [env.reset(train_mode=True)["BananaBrain"]]
        start = time.perf_counter()
        infos += [env.step(action)["BananaBrain"] for action in actions]
        results.append(
            {
                "seconds": time.perf_counter() - start,
                "observations": [info.vector_observations[0].tolist() for info in infos],
                "rewards": [info.rewards[0] for info in infos[1:]],
                "flags": [[info.local_done[0], info.max_reached[0]] for info in infos[1:]],
            }
        )
    env.close()
    return results


def _run_here(script):
    import logging

    import grpc
    import numpy

    numpy.float_ = numpy.float64  # gone from NumPy 2
    _on_loopback_only(grpc)
    logging.disable(logging.INFO)
    if script == "play":
        Path("result.json").write_text(json.dumps(_play_here(*json.loads(sys.argv[1]))))
    else:
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    try:
        _run_here(sys.argv.pop(1))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # after an error, unityagents keeps Python from exiting
