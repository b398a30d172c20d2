"""One script under unityagents 0.4.0 and under our client, both on the stand-in player."""

import json
import os
import runpy
import sys
from pathlib import Path

import pytest

from tests.unity import peer
from tests.unity.stand_ins import leftovers, make_player

SCRIPT = Path(__file__).with_name("observe_client.py")


@pytest.mark.skipif(not os.environ.get(peer.VARIABLE), reason=f"set {peer.VARIABLE}: see docs/real-players.md")
@pytest.mark.filterwarnings("ignore:An action other than")
@pytest.mark.parametrize(
    ("steps", "config"),
    [(300, {}), (7, {"folder": "VisualBanana_Linux", "camera": True, "episode_steps": 7})],
    ids=["rays", "camera"],
)
def test_both_see_equal_values_types_shapes_and_exceptions(tmp_path, monkeypatch, hook, steps, config):
    monkeypatch.setenv("DISPLAY", "stand-in")
    executable = make_player(tmp_path, reward_at_reset=1, **config)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), str(executable), str(steps)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert leftovers(executable) == []
    ours = json.loads(Path("result.json").read_text(encoding="utf-8"))
    theirs = peer.run(os.environ[peer.VARIABLE], *sys.argv)

    assert (ours["client"], theirs["client"]) == ("sb3_banana.unityagents", "unityagents")
    assert ours["seen"].keys() == theirs["seen"].keys()
    for moment, expected in theirs["seen"].items():
        assert ours["seen"][moment] == expected, moment
    assert theirs["seen"][f"step 2.{steps - 1}"][1] == ["bool", True]
    assert theirs["seen"]["step after the end"][0] == "UnityActionException"
