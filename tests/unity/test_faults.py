"""Whatever a player does wrong gives one clear error, and leaves nothing behind."""

import sys
import time

import gymnasium as gym
import psutil
import pytest

from sb3_banana.unity import PlayerError, mlagents_import
from tests.unity.stand_ins import KILLED, launches, leftovers, make_player

LOG = r"\nThe end of its log:\n +Academy started\n(?s:.*)last engine line"


def play_until_it_fails(executable, message, env_id="Banana-v0", **options):
    with pytest.raises(PlayerError, match=message) as caught:
        env = gym.make(env_id, executable=executable, **options)
        env.reset(seed=0)
        for _ in range(3):
            env.step(0)
    assert str(executable) in str(caught.value)
    assert len(str(caught.value).splitlines()) < 40
    assert len(launches(executable)) == 1
    assert leftovers(executable) == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exit_at_launch", rf"exited with code 1 before it connected. Check.*{LOG}\n +libGL is missing"),
        ("die", rf"exited with code 139 while in use. Check.*{LOG}\n +Segmentation fault in the physics"),
        ("leave", rf"ended the conversation \(status 400\).*{LOG}"),
        ("garbage", rf"malformed data: bytes that are no message.*fresh download.*{LOG}"),
        ("short", "malformed data: (an observation of 36 values|Observation at index=0)"),
        ("nan", "malformed data: .*observation.*(not finite|NaN)"),
        ("infinite_reward", "malformed data: .*reward.*(not finite|Infinite)"),
    ],
)
def test_a_misbehaving_player(tmp_path, kind, fault, message):
    play_until_it_fails(make_player(tmp_path, kind, counting=True, fault=fault), message)


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("api4", {"tennis": True}, "not Banana: it has TennisBrain, with 24 observed values.* 2 continuous actions"),
        ("api4", {"camera": True}, "is VisualBanana, not Banana.*VisualBanana-v0"),
        ("api4", {"version": "API-5"}, "speaks 'API-5', not 'API-4'"),
        ("api4", {"agents": 2}, "has 2 agents"),
        ("api4", {"fault": "no_agent"}, "a step without its agent"),
        ("mlagents", {"tennis": True}, "2 continuous actions.*needs discrete actions"),
        ("mlagents", {"camera": True, "branches": [5]}, r"sizes \[5\].*vector or ray sensors"),  # as in GridWorld
        ("mlagents", {"camera": True}, r"\(84, 84, 3\).*Use VisualBanana-v0"),
        ("mlagents", {"version": "0.15.0"}, "speaks version '0.15.0'.*Release 1"),
        ("mlagents", {"agents": 2}, "has 2 agents.*keep one training area"),
        ("mlagents", {"fault": "other_agent"}, "several agents"),
    ],
)
def test_the_wrong_player(tmp_path, kind, config, message):
    play_until_it_fails(make_player(tmp_path, kind, counting=True, **config), message)


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("api4", {}, "is Banana, not VisualBanana"),
        ("mlagents", {}, "Use Banana-v0"),
        ("mlagents", {"camera": True, "branches": [5]}, "vector or ray sensors"),
        ("mlagents", {"camera": True, "camera_shape": [3, 84, 84]}, "channels first.*Release 21.*with Release 20"),
        ("api4", {"camera": True, "fault": "cut_frame"}, "no whole JPEG"),
        ("api4", {"camera": True, "fault": "large_frame"}, "90 x 90, not 84 x 84"),
    ],
)
def test_the_wrong_frames(tmp_path, display, kind, config, message):
    play_until_it_fails(make_player(tmp_path, kind, counting=True, **config), message, "VisualBanana-v0")


def test_the_wrong_backend_option_is_told_the_right_one(tmp_path, kind):
    other = {"api4": "mlagents", "mlagents": "api4"}[kind]
    play_until_it_fails(make_player(tmp_path, kind), f"Pass backend='{kind}'", backend=other)


def test_a_player_that_never_connects(tmp_path, kind):
    executable = make_player(tmp_path, kind, fault="never_connect")
    with pytest.raises(PlayerError, match=r"did not connect within 0.5 s.*raise the timeout"):
        gym.make("Banana-v0", executable=executable, timeout=0.5)
    assert leftovers(executable) == []


@pytest.mark.parametrize(("fault", "timeout"), [("never_connect", 0.2), ("exit_at_launch", 60)])
def test_an_il2cpp_build_that_fails_to_connect_is_told_to_use_mono(tmp_path, fault, timeout):
    executable = make_player(tmp_path, "mlagents", fault=fault)
    (executable.parent / "Banana_Data" / "il2cpp_data").mkdir()
    with pytest.raises(PlayerError, match=r"connect.*built with IL2CPP.*again with Mono"):
        gym.make("Banana-v0", executable=executable, timeout=timeout)


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("api4", "stall", f"stopped answering: nothing came for 3 s.*raise the timeout.*{LOG}"),
        ("mlagents", "stall", f"stopped answering: nothing came for 3 s.*raise the timeout.*{LOG}"),
        ("mlagents", "no_agent", "asked for no decision within 3 s"),
    ],
)
def test_a_player_that_stalls(tmp_path, kind, fault, message):
    # The timeout also covers the launch, which must succeed on a busy machine.
    play_until_it_fails(make_player(tmp_path, kind, counting=True, fault=fault), message, timeout=3)


def test_a_killed_player_is_noticed_within_2_seconds_and_reset_recovers(tmp_path, make_env, kind):
    executable = make_player(tmp_path, kind, counting=True)
    env = make_env(executable)
    env.reset(seed=0)
    psutil.Process(launches(executable)[0]["pid"]).kill()
    start = time.monotonic()
    with pytest.raises(PlayerError, match=KILLED):
        env.step(0)
    assert time.monotonic() - start < 2
    with pytest.raises(PlayerError, match=r"Call reset\(\)"):
        env.step(0)
    env.reset()
    assert env.step(2)[1] == 2


@pytest.mark.parametrize(("installed", "message"), [(None, "needs the mlagents-envs"), ("1.1.0", "1.1.0 is installed")])
def test_a_missing_or_other_mlagents_envs_names_the_install(monkeypatch, installed, message):
    import mlagents_envs

    monkeypatch.delitem(sys.modules, "mlagents_envs.environment", raising=False)
    monkeypatch.setattr(mlagents_envs, "__version__", installed)
    if installed is None:
        monkeypatch.setitem(sys.modules, "mlagents_envs", None)
    with pytest.raises(PlayerError, match=f"{message}.*pip install mlagents-envs==0.28.0"):
        mlagents_import.import_mlagents_envs()
