"""Sets up .venv with the tested versions, on Windows, macOS or Linux, and then trains or tests in it.

python run.py install [EXTRA ...]    only set up; the extras are in pyproject.toml
python run.py train [FLAG ...]       train the default agent; the flags go to RL Zoo
python run.py test [FLAG ...]        run ruff, mypy and pytest; the flags go to pytest

python run.py --lowest train -n 3000 does the same in .venv-lowest, with the oldest versions that pyproject.toml allows.
"""

from __future__ import annotations  # so that an old Python gets as far as the message about its age

import argparse
import hashlib
import os
import re
import shlex
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
WINDOWS = os.name == "nt"
# The 2018 client that one test plays against needs an old protobuf, and so an environment of its own.
PEER = "unityagents"
VENV_ENTRIES = {"bin", "scripts", "lib", "lib64", "include", "share", "etc", "man", "pyvenv.cfg", PEER}
VENV_ENTRIES |= {".installed", ".installed-dev", ".gitignore", ".lock", ".ds_store", "cachedir.tag"}


def program(folder: Path, name: str) -> str:
    return str(folder / "Scripts" / f"{name}.exe" if WINDOWS else folder / "bin" / name)


def works(folder: Path) -> bool:
    """pip fails if the environment is half made, moved, or has lost its Python. In a copy, it names the original."""
    command, utf8 = [program(folder, "pip"), "--version"], {**os.environ, "PYTHONIOENCODING": "utf-8"}
    try:
        answer = subprocess.run(command, capture_output=True, env=utf8, encoding="utf-8", errors="replace")
    except OSError:
        return False
    return f" {folder}{os.sep}" in answer.stdout


def is_disposable(folder: Path) -> bool:
    """Whether deleting the folder's content would lose a virtual environment at most."""
    if folder.is_file() or not {path.name.lower() for path in folder.glob("*")} <= VENV_ENTRIES:
        return False
    return (folder / "pyvenv.cfg").is_file() or not any(path.is_file() for path in folder.rglob("*"))


def make_venv(folder: Path) -> None:
    if works(folder):
        return
    if not is_disposable(folder):
        sys.exit(
            f"{folder} is not a working virtual environment, and holds files that may be yours, so it was left alone. "
            "Move it away, or name another folder with --venv."
        )
    print(f"Making a new virtual environment in {folder}", flush=True)
    venv.create(folder, clear=True, symlinks=not WINDOWS, with_pip=True)


def install(folder: Path, arguments: list[str], inputs: list[Path], extras: list[str], kind: str = "") -> None:
    """Run ``pip install``, unless it has succeeded here with these extras since the input files last changed."""
    make_venv(folder)
    record = folder / ".installed"
    digest = kind + hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in inputs)).hexdigest()
    installed = record.read_text(encoding="utf-8").split() if record.exists() else []
    if {digest, *extras} <= set(installed):
        return
    record.unlink(missing_ok=True)
    if subprocess.call([program(folder, "python"), "-m", "pip", "install", *arguments], cwd=ROOT):
        sys.exit("pip failed, for the reason above. docs/install.md lists the supported systems and the usual cures.")
    record.write_text(" ".join([digest, *extras]), encoding="utf-8")


def lowest_versions() -> list[str]:
    """``name==version`` for the lower bound of each package that is always needed."""
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")  # Python 3.10 has no reader of TOML
    dependencies = project.partition("\ndependencies = [")[2].partition("\n]")[0]
    return [f"{name}=={version}" for name, version in re.findall(r'"([^"]+?)[>~=]=([\d.]+)[,"]', dependencies)]


def install_project(folder: Path, pip_arguments: list[str], extras: list[str], lowest: bool = False) -> None:
    inputs = [ROOT / "pyproject.toml", ROOT / "constraints.txt", *sorted(ROOT.glob("startup/*.*"))]
    project = f".[{','.join(extras)}]" if extras else "."
    versions = lowest_versions() if lowest else ["-c", "constraints.txt"]
    install(folder, [*pip_arguments, *versions, "-e", project], inputs, extras, "lowest" * lowest)
    # pip writes the checkout's path in UTF-8. On Windows, Python 3.10 and 3.11 read it in the local encoding, and then
    # lose the package, or crash, under a folder such as C:\Users\José. ASCII reads the same in every encoding.
    for pointer in folder.glob("Lib/site-packages/*sb3_banana.pth"):
        pointer.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n", encoding="ascii")


def install_peer(folder: Path) -> None:
    requirements = ROOT / "tests" / "unity" / "peer-requirements.txt"
    install(folder, ["--no-compile", "--no-deps", "-r", str(requirements)], [requirements], extras=[])


def hand_over(command: list[str]) -> int:
    """Run a command that alone answers Ctrl-C, so that it has the time to save its model."""
    if not WINDOWS:
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


def test(folder: Path, pytest_arguments: list[str]) -> int:
    os.environ["UNITYAGENTS_PYTHON"] = program(folder / PEER, "python")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts would compile torch's source
    pytest = ["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal", *pytest_arguments]
    for check in (["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], pytest):
        if code := subprocess.call([program(folder, "python"), "-m", *check], cwd=ROOT):
            return code
    return 0


def main(argv: list[str] | None = None) -> int:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"sb3-banana needs Python 3.10 or newer, and this is {sys.version.split()[0]}. See docs/install.md.")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venv", type=Path, help="the environment's folder")
    parser.add_argument("--lowest", action="store_true", help="install the oldest allowed versions")
    parser.add_argument("--pip-args", default="", help='flags for pip, as in --pip-args="--extra-index-url URL"')
    parser.add_argument("command", choices=["install", "train", "test"])
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="extras or flags, as above")
    args = parser.parse_args(argv)
    folder = (args.venv or ROOT / (".venv-lowest" if args.lowest else ".venv")).expanduser().resolve()
    pip_arguments = shlex.split(args.pip_args.replace(os.sep, "/"))  # shlex would drop a path's backslashes

    extras = {"install": args.rest, "train": [], "test": ["dev"]}[args.command]
    if args.command == "test":  # the tests import few of the installed modules, and compiling them all takes minutes
        pip_arguments.append("--no-compile")
    install_project(folder, pip_arguments, extras, args.lowest)
    if "dev" in extras:
        install_peer(folder / PEER)
    if args.command == "train":
        zoo = [program(folder, "python"), "-m", "rl_zoo3.train"]
        return hand_over([*zoo, "--algo", "ddqn", "--env", "Banana-v0", *args.rest])
    if args.command == "test":
        return test(folder, args.rest)
    print(f"Ready. docs/install.md shows how to activate {folder}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
