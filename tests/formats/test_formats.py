"""Models and replay buffers, as each release wrote them."""

import base64
import json
import re
import zipfile

import numpy as np
import pytest

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.checks import arguments_of
from sb3_banana.storage.saving import read_settings
from tests.formats.make import (
    FOLDERS,
    HERE,
    MORE_STEPS,
    banana,
    first_q_values,
    progress,
    reopen,
    stored_observations,
)

FIRST_RELEASE = ["1/ddqn", "1/rainbow", "1/visual"]  # their JSON holds only the Q-values


def facts_of(name):
    return json.loads((HERE / f"{name}.json").read_text())


@pytest.mark.parametrize("name", [f"{x}/{path.stem}" for x in FOLDERS[1:] for path in sorted((HERE / x).glob("*.pkl"))])
def test_a_model_opens_whole_plays_as_it_did_and_learns_on(name):
    model, facts = reopen(HERE / name), facts_of(name)
    observations = stored_observations(model)
    for agent in (model, load_model(HERE / f"{name}.zip")):
        np.testing.assert_allclose(q_values(agent, observations), facts["q_values"], atol=1e-5)
        assert agent.predict(observations, deterministic=True)[0].tolist() == facts["actions"]
        assert agent.exploration_rate == facts["progress"]["epsilon"]
    assert {setting: getattr(model, setting) for setting in facts["settings"]} == facts["settings"]
    assert progress(model) == facts["progress"]
    assert progress(model.learn(MORE_STEPS, reset_num_timesteps=False)) == pytest.approx(facts["continued"])


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_the_stored_models_tell_right_from_wrong(folder):
    facts = {kind: facts_of(f"{folder}/{kind}") for kind in ("target", "online", "nearly_solved", "solved", "linear")}
    assert facts["target"]["actions"] != facts["online"]["actions"]
    for kind, epsilons, episodes in [
        ("nearly_solved", [0.995**98, 0.995**102], [None, 100]),
        ("solved", [0.99**102, 0.99**106], [100, 100]),
        ("linear", [1 - 0.99 * 20 / 40, 1 - 0.99 * 28 / 40], [None, None]),
    ]:
        moments = facts[kind]["progress"], facts[kind]["continued"]
        assert [moment["epsilon"] for moment in moments] == pytest.approx(epsilons)
        assert [moment["solved_episode"] for moment in moments] == episodes


@pytest.mark.parametrize("name", FIRST_RELEASE)
def test_a_model_of_the_first_release_opens_whole_and_learns_on(name):
    model = reopen(HERE / name)
    observations = stored_observations(model)
    for agent in (model, load_model(HERE / f"{name}.zip")):
        np.testing.assert_allclose(q_values(agent, observations), facts_of(name), atol=1e-5)
        assert agent.predict_with == "online"
    before = progress(model)
    assert (before["epsilon"], before["solved_episode"]) == (0 if "rainbow" in name else 1, None)
    after = progress(model.learn(MORE_STEPS, reset_num_timesteps=False))
    assert after == before | {"steps": 28, "rows": 28, "updates": before["updates"] + 2}


@pytest.mark.parametrize("folder", ["1", "1b"])
@pytest.mark.parametrize(("algorithm", "kind"), [(DoubleDQN, "ddqn"), (Rainbow, "rainbow")])
def test_settings_that_are_newer_than_a_zip_leave_it_as_it_was_and_can_be_given(folder, algorithm, kind):
    path, defaults = HERE / folder / f"{kind}.zip", arguments_of(algorithm)
    model = algorithm.load(path)
    assert (model.predict_with, model.mask_source, model.gap_penalty) == ("online", None, 0)
    assert (model.scaling, model.exploration_hold, model.weight_decay) == (False, 1, 0)
    with pytest.raises(ValueError, match="scaling must be False"):
        algorithm.load(path, scaling=True)
    newer = {name: defaults[name] for name in algorithm._rules.names if name not in read_settings(path)}
    changes = newer | {"predict_with": "target", "gap_penalty": 0.5}
    for model in (algorithm.load(path, **changes), algorithm.load(path, custom_objects=changes)):
        assert (model.predict_with, model.gap_penalty) == ("target", 0.5)


@pytest.mark.parametrize("folder", FOLDERS)
def test_rainbows_beta_goes_on_or_rises_from_a_new_value_and_its_noise_is_fixed(folder):
    path = HERE / folder / "rainbow.zip"
    assert Rainbow.load(path)._current_beta() == 1
    assert Rainbow.load(path, priority_beta=0.7)._current_beta() == 0.7
    with pytest.raises(ValueError, match=r"noisy_sigma must be 0\.5"):
        Rainbow.load(path, noisy_sigma=0.1)


@pytest.mark.parametrize("folder", FOLDERS)
def test_an_imported_agent_plays_greedily_and_collects_before_it_learns(folder):
    path = HERE / folder / "imported.zip"
    if folder != "1":
        assert first_q_values(path) == pytest.approx(facts_of(f"{folder}/imported"), abs=1e-5)
    model = DoubleDQN.load(path, banana(), learning_starts=4, batch_size=4)
    assert (model.env_id, model.predict_with, model.exploration_rate) == ("Banana-v0", "target", 0)
    assert model.learn(80)._n_updates == 11  # one for every 4 steps, from half of the run on


def test_no_stored_file_names_a_folder_of_the_machine_that_made_it():
    for path in (path for folder in FOLDERS for path in (HERE / folder).rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".zip":
            content = zipfile.ZipFile(path).read("data")
            content += b"".join(map(base64.b64decode, re.findall(rb'":serialized:": "(.*)"', content)))
        assert not re.search(rb"/(home|tmp|work|Users)/|site-packages", content), path
