import re
import sys
from importlib.metadata import version

import numpy as np
import pytest
from click.testing import CliRunner

from sb3_banana.analysis.parity import Episode, compare, value_name
from sb3_banana.cli import main
from tests.unity.stand_ins import launches, leftovers, make_player


def doctor(*arguments):
    return CliRunner().invoke(main, ["doctor", *map(str, arguments)])


def episode(observations, rewards=(0, 0, 0, 0)):
    return Episode(np.asarray(observations), np.array(rewards), 0, 0)


def test_without_a_player_it_prints_versions_the_hook_and_the_simulator():
    result = doctor()
    assert result.exit_code == 0
    for line in (
        f"gymnasium +{re.escape(version('gymnasium'))}$",
        "Zoo hook +active$",
        "Back end +simulator",
        "unityagents +offered by",
    ):
        assert re.search(line, result.output, re.MULTILINE)


@pytest.mark.parametrize(("switch", "state"), [("1", "off, because SB3_BANANA_NO_HOOK"), ("", "missing")])
def test_it_says_why_the_hook_is_not_active(monkeypatch, switch, state):
    monkeypatch.setattr(sys, "meta_path", [finder for finder in sys.meta_path if "sb3_banana_hook" not in repr(finder)])
    monkeypatch.setenv("SB3_BANANA_NO_HOOK", switch)
    assert re.search(f"Zoo hook +{state}", doctor().output)


def test_a_faithful_player_from_the_variable_is_timed_and_agrees(tmp_path, monkeypatch):
    executable = make_player(tmp_path)
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(executable.parent))
    result = doctor("--seeds", 1)
    assert "api4 for Banana-v0, from SB3_BANANA_EXECUTABLE" in result.output
    assert "agree for all 300 steps; the largest difference is 0\n" in result.output
    assert "steps a second over 300 steps" in result.output
    assert (result.exit_code, len(launches(executable)), leftovers(executable)) == (0, 1, [])


def test_a_player_with_other_physics_parts_at_its_first_bite(tmp_path):
    output = doctor(make_player(tmp_path, physics={"bite_slowdown": False}), "--seeds", 1).output
    found = re.search(r"part at step (\d+): forward speed is (\S+) on the player and (\S+) in the simulator", output)
    assert int(found[1]) > 0
    assert float(found[2]) > float(found[3])
    assert "at most 0 before that" in output


def test_camera_frames_agree_but_for_jpeg(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPLAY", "stand-in")
    output = doctor(make_player(tmp_path, camera=True), "--env", "VisualBanana-v0", "--seeds", 1).output
    assert 1 < float(re.search(r"agree for all 300 steps; the largest difference is (\S+)", output)[1]) < 6


def test_another_task_is_timed_but_not_compared(tmp_path):
    executable = make_player(tmp_path, "mlagents", counting=True, branches=[2], episode_steps=5)
    result = doctor(executable, "--seeds", 2)
    assert result.exit_code == 0
    assert re.search(r"over 10 steps.*\nComparison +none", result.output)


def test_a_failing_player_gives_a_message_after_the_versions(tmp_path):
    result = doctor(make_player(tmp_path, fault="exit_at_launch"))
    assert result.exit_code == 1
    assert re.search(r"(?s)Zoo hook.*Error: The player .* exited with code 1.*libGL is missing", result.output)


def test_the_parting_is_the_first_step_past_the_tolerance_and_its_worst_value():
    simulator, player = np.zeros((2, 4, 37), np.float32)
    player[1, 0], player[2, 4], player[2, 14], player[3] = 2**-11, 0.25, 0.5, 9
    parity = compare(episode(player), episode(simulator))
    assert parity.gaps.tolist() == [0, 2**-11, 0.5]
    assert parity.parting_step == 2
    assert parity.parting == "distance of the ray 70 degrees left is 0.5 on the player and 0 in the simulator"


def test_a_reward_or_an_early_end_is_a_parting_too():
    same = np.zeros((4, 37), np.float32)
    last_reward = compare(episode(same, (0, 0, 0, 1)), episode(same))
    assert (last_reward.parting_step, last_reward.parting[:11]) == (3, "reward is 1")
    early = compare(episode(same[:3], (0, 0, 0)), episode(same))
    assert (early.parting_step, early.parting) == (2, "only the player ends here")


def test_frames_are_compared_without_wrapping_round():
    player, simulator = np.full((2, 4, 2, 2, 3), 100, np.uint8)
    player[0], player[1] = 99, 80
    parity = compare(episode(player), episode(simulator))
    assert (parity.gaps.tolist(), parity.parting_step) == ([1, 20, 0], 1)


def test_values_are_named():
    names = ["yellow flag of the ray 70 degrees right", "blue flag of the ray ahead", "rightward speed"]
    assert list(map(value_name, (0, 7, 35))) == names
