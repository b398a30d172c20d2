"""Our side of API-4, and the stand-in's, against Unity's own client."""

import os

import numpy as np
import pytest

from sb3_banana.analysis.parity import play, random_actions
from sb3_banana.unity import api4_messages as messages
from sb3_banana.unity.server import CLOSING
from tests.unity import peer
from tests.unity.stand_ins import make_player
from tests.unity.wire import dig

STEP_PREFIX = "0a0308c8011a1b0a190a170a0b42616e616e61427261696e12080a060a04"


@pytest.mark.parametrize(
    ("ours", "captured_from_unityagents"),
    [
        (messages.seed_reply(7), "0a0308c8011a0412020807"),
        (messages.reset_reply(training=True), "0a0308c8011a080a06120018012001"),
        (messages.reset_reply(training=False), "0a0308c8011a060a0412002001"),
        (messages.step_reply("BananaBrain", 0), STEP_PREFIX + "00000000"),
        (messages.step_reply("BananaBrain", 2), STEP_PREFIX + "00000040"),
        (CLOSING, "0a03089003"),
    ],
    ids=["seed 7", "reset for training", "reset for watching", "action 0", "action 2", "close"],
)
def test_our_replies_are_those_of_unityagents(ours, captured_from_unityagents):
    assert ours.hex() == captured_from_unityagents


def test_seed_0_still_sends_its_empty_message():
    assert dig(messages.seed_reply(0), 3, 2) == b""


@pytest.mark.skipif(not os.environ.get(peer.VARIABLE), reason=f"set {peer.VARIABLE}: see docs/real-players.md")
def test_unityagents_sees_the_same_episodes_on_the_stand_in_as_we_do(tmp_path, make_env):
    executable = make_player(tmp_path)
    actions = random_actions(0)
    whole, following = peer.play(os.environ[peer.VARIABLE], executable, 5, [actions, actions[:10]])
    env = make_env(executable)
    ours, our_next = play(env, 5, actions), play(env, None, actions[:10])

    assert whole["rewards"] == ours.rewards[1:].tolist()
    assert any(whole["rewards"])
    np.testing.assert_array_equal(whole["observations"][:300], ours.observations[:300])
    np.testing.assert_array_equal(following["observations"], our_next.observations)
    assert whole["flags"] == [[False, False]] * 299 + [[True, True]]
    # The stand-in has the quirk: its step 300 shows a new scene, at rest.
    assert whole["observations"][300][35:] == [0, 0] != whole["observations"][299][35:]
