import json
from pathlib import Path

import numpy as np
import pytest

from sb3_banana.ddqn.saving import FORMAT_VERSION
from tests.formats.make import KINDS, STEPS, make_env, stored_q_values


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_what_each_format_version_stored_opens_whole_and_learns_on(version, kind):
    stem = Path(__file__).parent / str(version) / kind
    model = KINDS[kind][0].load(stem, make_env(kind))
    model.load_replay_buffer(stem)
    np.testing.assert_allclose(stored_q_values(model), json.loads(stem.with_suffix(".json").read_text()), atol=1e-5)
    updates = model._n_updates
    model.learn(8, reset_num_timesteps=False)
    assert (model.num_timesteps, model.replay_buffer.size(), model._n_updates) == (STEPS + 8, STEPS + 8, updates + 2)
