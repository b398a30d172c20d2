import re

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from benchmarks.hard_tasks import Snake
from sb3_banana import DoubleDQN, Rainbow, import_checkpoint, load_pretrained, make_env, make_model
from sb3_banana.agents import export
from sb3_banana.agents.models import q_values
from sb3_banana.recipe.boards import PlanesExtractor
from sb3_banana.spaces.mask_sources import BRANCH_MASK
from tests.agents.test_models import as_dict, vec_env
from tests.analysis.samples import cli, observations, small_model
from tests.storage.tasks import Shifted, Times


@pytest.mark.parametrize(
    ("algorithm", "policy", "build"),
    [
        (DoubleDQN, "MlpPolicy", vec_env),
        (QRDQN, "MultiInputPolicy", lambda: vec_env(wrapper=as_dict)),
        (Rainbow, "CnnPolicy", lambda: VecFrameStack(vec_env("VisualBanana-v0", frame_size=42), 2)),
    ],
)
def test_onnxruntime_gives_the_same_q_values_and_actions_for_any_batch(tmp_path, algorithm, policy, build):
    model = small_model(build(), algorithm, policy)
    model.save(tmp_path / "model")
    assert cli("export", tmp_path / "model.zip", "-o", tmp_path / "model.onnx", "--network-only").exit_code == 0
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version <= 15
    name = session.get_inputs()[0].name
    space = model.observation_space if name == "observation" else model.observation_space[name]
    space.seed(0)
    for count in (1, 20):
        feed = {name: np.array([space.sample() for _ in range(count)])}
        batch = feed.get("observation", feed)
        values, actions = session.run(["q_values", "action"], feed)
        np.testing.assert_allclose(values, q_values(model, batch), atol=1e-5)
        assert actions.tolist() == model.predict(batch, deterministic=True)[0].tolist()


def exported(model, folder):
    model.save(folder / "model")
    assert cli("export", folder / "model.zip", "-o", folder / "model.onnx").exit_code == 0
    return onnxruntime.InferenceSession(folder / "model.onnx")


def test_the_graph_normalizes_raw_observations_and_holds_no_options(tmp_path):
    env = VecNormalize(vec_env("Echo-v0", lambda env: Times(env, 2), place="Lisbon"), clip_obs=2)
    model, raw = small_model(env, learning_starts=100).learn(40), observations()[:, :3] * 5
    values, _ = exported(model, tmp_path).run(None, {"observation": raw})
    np.testing.assert_allclose(values, q_values(model, env.normalize_obs(raw)), atol=1e-5)
    assert b"Lisbon" not in (tmp_path / "model.onnx").read_bytes()
    assert onnx.TensorProto.DOUBLE not in types_in(tmp_path / "model.onnx")


def types_in(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    return {value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}


class Dice(gym.Env):
    """Counts from 1, and has a float64 reading around ``middle``."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, middle):
        reading = gym.spaces.Box(middle - 50, middle + 50, (2,), np.float64)
        self.observation_space = gym.spaces.Dict(die=gym.spaces.Discrete(6, start=1), reading=reading)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 100.0 * action, False, False, {}


def scaled(env, **more):
    return make_model(env, learning_starts=40, buffer_size=100, fused=False, seed=0, **more).learn(80)


@pytest.mark.parametrize(("middle", "dtype"), [(200, np.float32), (1e9, np.float64)])
def test_the_graph_takes_the_tasks_own_numbers_in_float32_where_that_holds_them(tmp_path, middle, dtype):
    model = scaled(env := Dice(middle))
    raw = {"die": np.arange(1, 7), "reading": np.array([env.reset()[0]["reading"] for _ in range(6)], dtype)}
    np.testing.assert_allclose(exported(model, tmp_path).run(None, raw)[0], q_values(model, raw), rtol=1e-4, atol=1e-2)
    assert (onnx.TensorProto.DOUBLE in types_in(tmp_path / "model.onnx")) == (dtype is np.float64)


def test_the_graph_carries_the_memory_and_gives_legal_actions_of_the_tasks_own_space(tmp_path):
    env = gym.make("Road-v0", has_masks=True, actions=gym.spaces.MultiDiscrete([2, 3]))
    model = make_model(env, memory=True, learning_starts=40, buffer_size=100, fused=False, seed=0).learn(80)
    session, state, own = exported(model, tmp_path), model._memory.start(1), None
    raw = env.reset(seed=0)[0]
    for step in range(6):
        mask = np.int8(env.unwrapped.action_masks())
        _, action, state = session.run(None, {"observation": raw[None], BRANCH_MASK: mask[None], "state": state})
        expected, own = model.predict(raw, own, step == 0, deterministic=True, action_masks=mask)
        np.testing.assert_array_equal(action[0], expected)
        np.testing.assert_allclose(state, own[0], rtol=1e-4, atol=1e-4)
        raw = env.step(expected)[0]
    assert "its memory and its numbering" in cli("export", tmp_path / "model.zip", "-o", tmp_path / "a.pth").stderr


class Differences(FlattenExtractor):
    def forward(self, observations):
        return observations.diff(prepend=observations[:, :1])


def test_an_operator_that_only_the_newer_exporter_knows_gets_opset_18(tmp_path, capfd):
    model = small_model(policy_kwargs={"features_extractor_class": Differences})
    values = exported(model, tmp_path).run(None, {"observation": observations()})[0]
    np.testing.assert_allclose(values, q_values(model, observations()), atol=1e-5)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes() and "Torch IR" not in capfd.readouterr().out


def test_the_shipped_visual_agent_fits_unitys_opsets(tmp_path):
    assert int(re.search(r"Opset (\d+)", cli("export", "visual", "-o", tmp_path / "a.onnx").stdout)[1]) <= 15


def test_a_boards_planes_are_in_the_graph_and_a_state_dict_says_that_it_lacks_them(tmp_path):
    model = scaled(env := Snake(), policy_kwargs={"features_extractor_class": PlanesExtractor})
    raw = np.array([env.reset(seed=seed)[0] for seed in range(5)])
    values = exported(model, tmp_path).run(None, {"observation": raw})[0]
    np.testing.assert_allclose(values, q_values(model, raw), rtol=1e-4, atol=1e-4)
    assert "through a PlanesExtractor" in cli("export", tmp_path / "model.zip", "-o", tmp_path / "a.pth").stdout


def test_a_state_dict_has_the_scales_folded_in_and_the_printed_formula_does_the_rest(tmp_path):
    model = scaled(gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 100 * reward))
    model.save(tmp_path / "model")
    printed = cli("export", tmp_path / "model.zip", "-o", tmp_path / "model.pth").stdout
    assert "with ReLU between them" in printed
    *hidden, last = zip(*[iter(x.numpy() for x in th.load(tmp_path / "model.pth").values())] * 2, strict=True)
    raw = np.random.default_rng(0).normal(0, [[0.01], [0.1], [50]], (3, 4)).astype(np.float32)
    names = vars(np) | {"observation": raw}
    exec(re.sub(r"(\[.*\])", r"array(\1)", "\n".join(re.findall(r"^  (.*)", printed, re.MULTILINE))), names)
    np.testing.assert_array_equal(names["observation"][0], raw[0])
    values = names["observation"]
    for weight, bias in hidden:
        values = np.maximum(values @ weight.T + bias, 0)
    np.testing.assert_allclose(values @ last[0].T + last[1], q_values(model, raw), rtol=1e-3, atol=1e-2)


def test_the_graph_takes_discrete_parts_and_holds_the_masks_and_the_scaling(tmp_path):
    model = make_model("Shelves-v0", learning_starts=40, buffer_size=100, fused=False).learn(80)
    assert model.q_net.unit.item() > 1
    seen = [make_env(model).reset(seed=seed)[0] for seed in range(8)]
    batch = {key: np.array([observation[key] for observation in seen]) for key in seen[0]}
    values, actions = exported(model, tmp_path).run(None, batch)
    np.testing.assert_allclose(values, q_values(model, batch), rtol=1e-4, atol=1e-3)
    assert batch["action_mask"][range(8), actions].all()
    printed = cli("export", tmp_path / "model.zip", "-o", tmp_path / "model.pth").stdout
    assert "fc1 to" in printed and "0, then 1, then action_mask" in printed and "among the legal actions" in printed


@pytest.mark.parametrize(
    ("build", "name", "lacking"),
    [
        (lambda: small_model(VecNormalize(vec_env())), "a.pth", "its normalization. Export it to an .onnx"),
        (lambda: small_model(Shifted(gym.make("Echo-v0"), 2)), "a.onnx", "the wrapper Shifted. To write the bare"),
    ],
)
def test_a_format_that_cannot_hold_the_agent_is_refused(tmp_path, build, name, lacking):
    build().save(tmp_path / "model")
    assert lacking in cli("export", tmp_path / "model.zip", "-o", tmp_path / name).stderr
    assert not (tmp_path / name).exists()
    assert cli("export", tmp_path / "model.zip", "-o", tmp_path / "bare.pth", "--network-only").exit_code == 0


def test_a_state_dict_has_the_courses_names_and_imports_again(tmp_path):
    assert "fc1 to fc3, with ReLU" in cli("export", "ddqn", "-o", tmp_path / "ddqn.pth").stdout
    names = [f"fc{layer}.{part}" for layer in (1, 2, 3) for part in ("weight", "bias")]
    assert list(th.load(tmp_path / "ddqn.pth", weights_only=True)) == names
    again, original = import_checkpoint(tmp_path / "ddqn.pth"), load_pretrained("ddqn")
    np.testing.assert_array_equal(q_values(again, observations()), q_values(original, observations()))


def test_rainbows_state_dict_is_whole(tmp_path):
    model = small_model(algorithm=Rainbow)
    model.save(tmp_path / "model")
    cli("export", tmp_path / "model.zip", "-o", tmp_path / "model.pt")
    th.testing.assert_close(th.load(tmp_path / "model.pt", weights_only=True), model.q_net.state_dict())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    result = cli("export", "ddqn", "-o", tmp_path / "ddqn.onnx")
    assert result.exit_code == 1 and 'pip install ".[onnx]"' in result.stderr
