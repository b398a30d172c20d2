"""Paths: every form that should work, and every mistake."""

import pickle
import subprocess
import sys
import zipfile

import gymnasium as gym
import pytest

from sb3_banana.unity import PlayerError, builds
from sb3_banana.unity.builds import find_build
from tests.systems import WINDOWS, needs_links, needs_permission_bits
from tests.unity.stand_ins import launches, make_player

LAYOUTS = {  # the program, its data, and how its file begins
    "Linux": ("Banana_Linux/Banana.x86_64", "Banana_Linux/Banana_Data", b"\x7fELF"),
    "macOS": ("Banana.app/Contents/MacOS/mac_banana", "Banana.app/Contents/Resources/Data", b"\xcf\xfa\xed\xfe"),
    "Windows": ("Banana_Windows_x86_64/Banana.exe", "Banana_Windows_x86_64/Banana_Data", b"MZ\x90\0"),
}
THIS, OTHER = ("Windows", "Linux") if WINDOWS else ("Linux", "Windows")


def lay_out(parent, system):
    program, data, signature = LAYOUTS[system]
    (parent / data / "Managed").mkdir(parents=True)
    (parent / data / "Managed" / "Assembly-CSharp.dll").touch()
    executable = parent / program
    executable.parent.mkdir(parents=True, exist_ok=True)
    executable.write_bytes(signature)
    executable.chmod(0o755)
    return executable


@pytest.mark.parametrize(
    ("system", "given"),
    [
        ("Linux", "Banana_Linux"),
        ("Linux", "Banana_Linux/"),
        ("Linux", "Banana_Linux/Banana.x86_64"),
        ("Linux", "Banana_Linux/Banana"),
        ("macOS", "."),
        ("macOS", "Banana.app"),
        ("macOS", "Banana.app/Contents/MacOS/mac_banana"),
        ("Windows", "Banana_Windows_x86_64"),
        ("Windows", "Banana_Windows_x86_64/Banana.exe"),
    ],
)
def test_the_executable_its_folder_and_the_app_all_lead_to_the_program(tmp_path, monkeypatch, system, given):
    monkeypatch.setattr(builds, "THIS_SYSTEM", system)
    parent = tmp_path / "my.app [v1].x86 é"
    executable = lay_out(parent, system)
    build = find_build(f"{parent}/{given}")
    assert (build.executable, build.data, build.backend()) == (executable, parent / LAYOUTS[system][1], "api4")


@pytest.mark.parametrize(
    "typed",
    ["~/Banana_Linux", "Banana_Linux", '"~/Banana_Linux"', "Banana_Linux \r", pytest.param("link", marks=needs_links)],
)
def test_paths_are_found_as_people_type_them(tmp_path, monkeypatch, typed):
    executable = make_player(tmp_path)
    if typed == "link":
        (tmp_path / "link").symlink_to(executable)
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert find_build(typed).executable == executable


def test_a_folder_yields_the_64_bit_player_and_not_its_neighbours(tmp_path, monkeypatch):
    linux, windows = lay_out(tmp_path, "Linux"), lay_out(tmp_path / "Banana_Windows_x86_64", "Windows")
    for neighbour in (linux.with_suffix(".x86"), linux.with_name("._Banana.x86_64")):
        neighbour.touch()
    windows.with_name("UnityCrashHandler64.exe").touch()
    monkeypatch.setattr(builds, "THIS_SYSTEM", "Linux")
    assert find_build(linux.parent).executable == linux
    monkeypatch.setattr(builds, "THIS_SYSTEM", "Windows")
    assert find_build(tmp_path / "Banana_Windows_x86_64").executable == windows  # unpacked one folder too deep


def test_a_path_full_of_shell_characters_launches(tmp_path, make_env):
    folder = "Bänana [1] (copy) $HOME; 'a' ~ " + ("%PATH% & ^" if WINDOWS else '"b" *')
    executable = make_player(tmp_path, folder=folder, counting=True)
    assert make_env(executable.parent).reset()[1] == {"backend": "api4"}


def missing(parent):
    return parent / "nowhere"


def zipped(parent):
    zipfile.ZipFile(parent / "Banana_Linux.zip", "w").close()
    return parent / "Banana_Linux.zip"


def inside_a_zip(parent):
    return zipped(parent).with_suffix("") / "Banana.x86_64"


def no_execute_bit(parent):
    executable = make_player(parent)
    executable.chmod(0o644)
    return executable.parent


def no_data(parent):
    executable = make_player(parent)
    executable.with_name("Banana_Data").rename(parent / "moved")
    return executable


def two_players(parent):
    executable = make_player(parent)
    executable.with_stem("Tennis").touch()
    return executable.parent


def a_document(parent):
    (parent / "notes.txt").write_text("notes")
    return parent / "notes.txt"


def unknown_kind(parent):
    executable = make_player(parent)
    next(executable.parent.rglob("*.dll")).unlink()
    return executable


@pytest.mark.parametrize(
    ("path_in", "message"),
    [
        (missing, "nowhere: the path does not exist. Give the path"),
        (lambda parent: "", "path is empty"),
        (lambda parent: parent, "holds no Unity player"),
        (zipped, "zip archive. Unpack it"),
        (lambda parent: zipped(parent).parent, "zip archive. Unpack it"),
        (inside_a_zip, "Banana_Linux.zip is a zip archive. Unpack it"),
        pytest.param(no_execute_bit, r"permission. Run: chmod \+x .*Banana.x86_64", marks=needs_permission_bits),
        (no_data, "Banana_Data is missing. Unpack the whole"),
        (lambda parent: lay_out(parent, OTHER).parent, f"build for {OTHER}, and this is {THIS}. Download the {THIS}"),
        (lambda parent: lay_out(parent, "macOS").parents[2], f"build for macOS, and this is {THIS}"),
        (lambda parent: lay_out(parent, THIS), r"cannot run .*Banana.\w+: .+. Check that the download is whole"),
        (two_players, r"several players \(Banana.\w+, Tennis.\w+\)"),
        (a_document, "notes.txt is not a Unity player"),
        (unknown_kind, "which kind of player .* backend='api4'"),
    ],
)
def test_a_bad_path_fails_at_make_with_cause_and_fix(tmp_path, path_in, message):
    with pytest.raises(PlayerError, match=message):
        gym.make("Banana-v0", executable=path_in(tmp_path))


def test_the_files_tell_the_kind_and_the_option_overrules_them(tmp_path, make_env):
    assert find_build(make_player(tmp_path, "mlagents", folder="new")).backend() == "mlagents"
    compiled = unknown_kind(tmp_path)
    assert make_env(compiled, backend="api4").unwrapped.backend == "api4"
    (compiled.with_name("Banana_Data") / "il2cpp_data").mkdir()
    assert find_build(compiled).backend() == "mlagents"


def test_the_environment_variable_is_only_a_default(tmp_path, monkeypatch, make_env):
    default, given = make_player(tmp_path, folder="default"), make_player(tmp_path, folder="given")
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(default))
    assert make_env(None, backend="simulator").unwrapped.backend == "simulator"
    assert make_env(None, "VisualBanana-v0").unwrapped.backend == "simulator"
    make_env(given)
    assert (len(launches(default)), len(launches(given))) == (0, 1)
    assert make_env(None).unwrapped.backend == "api4"
    assert len(launches(default)) == 1
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", "")
    assert make_env(None).unwrapped.backend == "simulator"


@pytest.mark.parametrize(
    ("env_id", "variable"),
    [("Banana-v0", "SB3_BANANA_EXECUTABLE"), ("VisualBanana-v0", "SB3_BANANA_VISUAL_EXECUTABLE")],
)
def test_a_bad_path_in_the_variable_names_it_and_does_not_fall_back(tmp_path, monkeypatch, env_id, variable):
    monkeypatch.setenv(variable, str(tmp_path / "nowhere"))
    with pytest.raises(PlayerError, match=f"does not exist.*{variable}"):
        gym.make(env_id)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bite_slowdown": False}, "Only the simulator takes bite_slowdown"),
        ({"wall_friction": True}, "Only the simulator takes wall_friction"),
        ({"backend": "simulator"}, "runs no player"),
        ({"backend": "unity"}, "backend must be"),
        ({"backend": "api4", "executable": None}, "needs a player"),
        ({"executable": 5}, "executable must be"),
        *(({"timeout": value}, "timeout must be") for value in (0, -1, float("nan"), float("inf"), "60", None, True)),
        *(({"relaunch_every": value}, "relaunch_every must be") for value in (-1, 2.5, True)),
        ({"worker_id": 1}, "It has: backend, bite_slowdown, executable, relaunch_every"),
    ],
)
def test_bad_options_are_refused_before_any_launch(tmp_path, options, message):
    executable = make_player(tmp_path)
    with pytest.raises(ValueError, match=message):
        gym.make("Banana-v0", **{"executable": executable, **options})
    assert launches(executable) == []


def test_the_error_crosses_processes_and_is_not_what_a_search_prunes():
    error = pickle.loads(pickle.dumps(PlayerError("cause and fix")))
    assert (type(error), str(error)) == (PlayerError, "cause and fix")
    assert isinstance(error, OSError)
    assert not isinstance(error, ValueError | AssertionError)


def test_the_simulator_loads_no_networking_library():
    script = (
        "import sys, gymnasium; gymnasium.make('sb3_banana:Banana-v0');"
        "print({'grpc', 'google.protobuf', 'mlagents_envs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
