import io
import json
import os
import signal
import zipfile

import gymnasium as gym
import pytest
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.storage.saving import FORMAT_VERSION, read_settings
from tests.analysis.samples import small_model
from tests.systems import needs_links

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and resource limits")
both_saves = pytest.mark.parametrize(("method", "name"), [("save", "a.zip"), ("save_replay_buffer", "a.pkl")])


@pytest.fixture
def saved(tmp_path):
    small_model().save(tmp_path / "model")
    return tmp_path / "model.zip"


def save_until_the_file_is_too_large(save, on_limit):
    """Save in a child whose files cannot pass 2,000 bytes. The system then fails the write, or kills it."""
    import resource

    pid = os.fork()
    if pid == 0:
        code = 1
        try:
            signal.signal(signal.SIGXFSZ, on_limit)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            save()
        except OSError as error:
            code = 42 if "Could not write" in str(error) else 2
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@needs_fork
@both_saves
def test_a_kill_mid_save_leaves_the_previous_file_whole(tmp_path, method, name):
    getattr(small_model(), method)(tmp_path / name)
    before, save = (tmp_path / name).read_bytes(), getattr(small_model(seed=2, buffer_size=300), method)

    def kill(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    assert save_until_the_file_is_too_large(lambda: save(tmp_path / name), kill) == -signal.SIGKILL
    assert [path.stat().st_size for path in tmp_path.glob(".*.partial")] == [2000]
    assert (tmp_path / name).read_bytes() == before


@needs_fork
@both_saves
def test_a_failed_write_says_so_and_leaves_only_the_previous_file(tmp_path, method, name):
    getattr(small_model(), method)(tmp_path / name)
    before, save = (tmp_path / name).read_bytes(), getattr(small_model(seed=2, buffer_size=300), method)
    assert save_until_the_file_is_too_large(lambda: save(tmp_path / name), signal.SIG_IGN) == 42
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: before}


@needs_links
def test_saving_keeps_links_and_permissions(saved):
    saved.chmod(0o640)
    link = saved.with_name("latest.zip")
    link.symlink_to(saved)
    small_model(gamma=0.5).save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o640
    assert DoubleDQN.load(saved).gamma == 0.5


def test_paths_and_streams_work_as_in_sb3(tmp_path):
    model, stream = small_model(), io.BytesIO()
    model.save(str(tmp_path / "new" / "folder" / "model"))
    model.save(stream)
    for source in (tmp_path / "new" / "folder" / "model", stream):
        th.testing.assert_close(DoubleDQN.load(source).q_net.state_dict(), model.q_net.state_dict(), rtol=0, atol=0)


def test_the_zip_records_its_format_env_and_preprocessing_and_keeps_them_without_an_env(tmp_path):
    options = {"wall_friction": False, "render_mode": None, "executable": None}
    env = VecNormalize(make_vec_env(lambda: gym.make("Banana-v0", **options)))
    model = small_model(VecFrameStack(env, 2))
    env.obs_rms.mean += 0.25  # after the model was made
    model.save(tmp_path / "first")
    DoubleDQN.load(tmp_path / "first").save(tmp_path / "second")
    for name in ("first.zip", "second.zip"):
        settings = read_settings(tmp_path / name)
        assert (settings["format_version"], settings["env_id"], settings["frame_stack"]) == (
            FORMAT_VERSION,
            "Banana-v0",
            2,
        )
        assert settings["env_kwargs"] == {"wall_friction": False}
        assert settings["normalization"]["statistics"][""]["mean"] == [0.25] * 37


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_zip_is_named_as_such(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(ValueError, match=r"model\.zip is truncated"):
        DoubleDQN.load(saved)


def test_a_flipped_byte_is_noticed(saved):
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 1
    saved.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        DoubleDQN.load(saved)


def test_a_newer_format_is_refused(saved):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(saved.with_name("new.zip"), "w") as new:
        for name in old.namelist():
            newer = name == "data" and json.dumps(json.loads(old.read(name)) | {"format_version": 99})
            new.writestr(name, newer or old.read(name))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        DoubleDQN.load(saved.with_name("new.zip"))


def test_a_model_for_another_env_names_both(saved):
    with pytest.raises(ValueError, match="model for Banana-v0, and does not fit CartPole-v1"):
        DoubleDQN.load(saved, gym.make("CartPole-v1"))


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_another_env_with_the_same_spaces_only_warns(tmp_path):
    small_model("CartPole-v1").save(tmp_path / "model")
    with pytest.warns(UserWarning, match="trained on CartPole-v1, not on CartPole-v0"):
        assert DoubleDQN.load(tmp_path / "model", gym.make("CartPole-v0")).env_id == "CartPole-v0"


def test_a_misspelt_keyword_is_refused_with_the_right_one(saved):
    with pytest.raises(ValueError, match=r"no setting 'learning_rat'\. Did you mean 'learning_rate'"):
        DoubleDQN.load(saved, learning_rat=0.1)


@pytest.mark.parametrize(
    ("saver", "loader", "message"),
    [
        (Rainbow, DoubleDQN, r"with Rainbow\.load"),
        (DoubleDQN, Rainbow, r"with DoubleDQN\.load"),
        (QRDQN, DoubleDQN, "QRDQNPolicy"),
    ],
)
def test_another_algorithms_zip_is_refused(tmp_path, saver, loader, message):
    small_model(algorithm=saver).save(tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        loader.load(tmp_path / "model")


class Subclass(DoubleDQN):
    pass


@pytest.mark.parametrize(("saver", "loader"), [(DQN, DoubleDQN), (Subclass, DoubleDQN), (DoubleDQN, Subclass)])
def test_stock_dqn_and_subclasses_share_zips_with_double_dqn(tmp_path, saver, loader):
    model = small_model(algorithm=saver)
    model.save(tmp_path / "model")
    th.testing.assert_close(loader.load(tmp_path / "model").q_net.state_dict(), model.q_net.state_dict())


@pytest.mark.parametrize(("saved_steps", "n_steps"), [(1, 3), (3, 1), (3, 5), (3, None)])
def test_a_stock_zip_takes_a_new_n_steps_and_gamma(tmp_path, saved_steps, n_steps):
    kept = {"handle_timeout_termination": False}
    small_model(algorithm=DQN, n_steps=saved_steps, replay_buffer_kwargs=dict(kept)).save(tmp_path / "model")
    changes = {"gamma": 0.5, "learning_starts": 100} | ({"n_steps": n_steps} if n_steps else {})
    model = DoubleDQN.load(tmp_path / "model", gym.make("Banana-v0"), **changes).learn(20)
    discounts = model.replay_buffer.sample(100).discounts
    assert (0.5 if discounts is None else discounts.min()) == 0.5 ** (n_steps or saved_steps)
    assert (model.replay_buffer_class, model.replay_buffer_kwargs, model.predict_with) == (None, kept, "online")


@pytest.mark.parametrize("saver", [DQN, DoubleDQN])
def test_a_model_with_her_is_loaded_without_an_env_and_learns_once_it_has_one(tmp_path, saver):
    settings = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 8, "batch_size": 4}
    small_model(BitFlippingEnv(3), saver, "MultiInputPolicy", **settings).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    model.set_env(BitFlippingEnv(3))
    assert model.learn(24)._n_updates == 4 and type(model.replay_buffer) is HerReplayBuffer


def test_masks_that_a_stock_zip_has_no_inputs_for_are_refused_and_not_ignored(tmp_path):
    env_id = max(name for name in gym.registry if name.startswith("Taxi-"))
    small_model(env_id, DQN).save(tmp_path / "model")
    assert not DoubleDQN.load(tmp_path / "model", gym.make(env_id)).uses_masks
    with pytest.raises(ValueError, match=r"does not fit.*action_mask"):
        DoubleDQN.load(tmp_path / "model", gym.make(env_id), mask_source="info")


class OwnBuffer(ReplayBuffer):
    pass


def test_a_stock_zip_keeps_the_buffer_class_that_its_user_chose(tmp_path):
    small_model(algorithm=DQN, replay_buffer_class=OwnBuffer).save(tmp_path / "model")
    assert type(DoubleDQN.load(tmp_path / "model").replay_buffer) is OwnBuffer
    with pytest.raises(ValueError, match="OwnBuffer"):
        DoubleDQN.load(tmp_path / "model", n_steps=3)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: small_model(make_vec_env(lambda: gym.make("Banana-v0"), 2)), "n_envs=1, and the model has n_envs=2"),
        (lambda: small_model("CartPole-v1"), r"observation space is .*\(37,\).*\(4,\)"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused_and_the_model_keeps_its_own(tmp_path, other, message):
    small_model().save_replay_buffer(tmp_path / "buffer")
    model = other()
    own = model.replay_buffer
    with pytest.raises(ValueError, match=message):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer is own


@pytest.mark.parametrize("kept", [0, 100, 30_000, -1])
def test_a_truncated_buffer_is_named_as_such(tmp_path, kept):
    model, path = small_model(), tmp_path / "buffer.pkl"
    model.save_replay_buffer(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="truncated"):
        model.load_replay_buffer(path)


@pytest.mark.parametrize(("saved_steps", "n_steps"), [(3, 1), (3, 2), (1, 3)])
def test_a_loaded_buffer_takes_the_models_gamma_and_n_steps(tmp_path, saved_steps, n_steps):
    saved = small_model(n_steps=saved_steps, gamma=0.9, learning_starts=100, cut_returns=False)
    saved.learn(20).save_replay_buffer(tmp_path / "buffer")
    model = small_model(n_steps=n_steps, gamma=0.5)
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 20
    assert model.replay_buffer.sample(100).discounts.min() == 0.5**n_steps
