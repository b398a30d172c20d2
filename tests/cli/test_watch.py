import errno
import subprocess
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image
from sb3_contrib import QRDQN
from stable_baselines3 import PPO

from sb3_banana import load_pretrained, make_env, record_video
from sb3_banana.analysis import video
from sb3_banana.analysis.playback import play_episodes
from sb3_banana.files import atomic_write
from sb3_banana.unity import PlayerError
from tests.analysis.samples import cli, record_actions, small_model, stack
from tests.rendering.screens import Screen, down, tap, unplug_the_display, up
from tests.systems import needs_links
from tests.unity.stand_ins import make_player


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


actions = pytest.fixture(record_actions, name="actions")


def read_video(path):
    """By default, imageio starts ffmpeg by a fork, which can crash once a test of real players has used gRPC."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
        return imageio.get_reader(path)


def moments(**options):
    model = load_pretrained("ddqn")
    return play_episodes(model, make_env(model, render_mode="rgb_array"), **options)


def test_playback_is_the_episode_that_predict_plays():
    model, env = load_pretrained("ddqn"), gym.make("Banana-v0")
    observation, score = env.reset(seed=4)[0], 0.0
    for moment in moments(seed=4):
        action = model.predict(observation, deterministic=True)[0]
        assert (moment.q_values.argmax(), moment.score) == (action, score)
        if not moment.last:
            observation, reward, *_ = env.step(action)
            score += reward
    assert moment.steps == 300 and score > 0


def test_epsilon_one_takes_random_actions(actions):
    greedy = [moment.q_values.argmax() for moment in moments(epsilon=1.0, max_steps=100)]
    assert 0.1 < np.mean(np.equal(greedy[:-1], actions)) < 0.4


def test_an_mp4_has_every_state_of_every_episode_at_the_asked_speed():
    result = cli("watch", "ddqn", "-n", 2, "--steps", 3, "--seed", 5, "--speed", 2, "-o", "new/a.MP4")
    assert result.exit_code == 0 and "Episode 2: score 0 in 3 steps" in result.stdout
    expected = np.array([moment.draw() for moment in moments(episodes=2, seed=5, max_steps=3)], int)
    with read_video("new/a.MP4") as reader:
        assert reader.get_meta_data()["fps"] == 20 and reader.get_meta_data()["pix_fmt"].startswith("yuv420p")
        frames = np.array(list(reader.iter_data()))
    assert frames.shape == expected.shape and np.abs(frames - expected).mean(axis=(1, 2, 3)).max() < 3


def test_a_gif_loops_at_real_speed_and_needs_no_display(monkeypatch):
    unplug_the_display(monkeypatch)
    assert cli("watch", "ddqn", "--steps", 3, "-o", "a.gif").exit_code == 0
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"], gif.info["loop"]) == (4, 100, 0)
        for number, moment in enumerate(moments(max_steps=3)):
            gif.seek(number)
            assert np.abs(np.array(gif.convert("RGB"), int) - moment.draw()).mean() < 3


@pytest.mark.parametrize(("env_id", "settings"), [("Banana-v0", {"algorithm": QRDQN}), ("CartPole-v1", {})])
def test_other_algorithms_and_environments_can_be_watched(env_id, settings):
    small_model(env_id, **settings).save("model.zip")
    result = cli("watch", "model.zip", "--env", env_id, "--steps", 2, "-o", "a.mp4")
    with read_video("a.mp4") as reader:
        assert (result.exit_code, reader.count_frames()) == (0, 3)


def test_a_player_is_recorded_without_a_fork(tmp_path, monkeypatch):
    """gRPC crashes in only some forks, so the video alone would prove little."""
    hooks, start = [], subprocess.Popen.__init__

    def spy(process, *arguments, **options):
        hooks.append(options.get("preexec_fn"))
        start(process, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", spy)
    result = cli("watch", "ddqn", "--steps", 2, "--executable", make_player(tmp_path, counting=True), "-o", "a.mp4")
    assert result.exit_code == 0 and Path("a.mp4").stat().st_size > 1000
    assert hooks and not any(hooks)


@pytest.mark.parametrize(
    "error", [PlayerError("It died."), BrokenPipeError(errno.EPIPE, "Broken"), OSError(errno.ENOENT, "No", "other")]
)
def test_an_error_in_making_the_content_is_not_blamed_on_the_file(error):
    with pytest.raises(OSError) as caught, atomic_write("a.mp4"):
        raise error
    assert caught.value is error and not list(Path().iterdir())


def test_a_full_disk_is_blamed_on_the_file():
    with pytest.raises(OSError, match=r"Could not write a\.mp4: Full"), atomic_write("a.mp4"):
        raise OSError(errno.ENOSPC, "Full")


def test_only_force_overwrites_a_video():
    Path("a.gif").write_text("precious")
    result = cli("watch", "ddqn", "--steps", 1, "-o", "a.gif")
    assert (result.exit_code, Path("a.gif").read_text()) == (1, "precious") and "--force" in result.stderr
    assert cli("watch", "ddqn", "--steps", 1, "-o", "a.gif", "--force").exit_code == 0
    assert Path("a.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_an_interrupted_recording_leaves_the_old_video(name):
    def interrupted():
        yield from np.zeros((50, 16, 16, 3), np.uint8)
        raise KeyboardInterrupt

    Path(name).write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        video.write_video(interrupted(), name)
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


@needs_links
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("frames", [1, 500])
def test_a_full_temporary_folder_is_an_error_and_leaves_the_old_video(tmp_path_factory, monkeypatch, frames):
    folder = tmp_path_factory.mktemp("full")
    (folder / "video.mp4").symlink_to("/dev/full")
    monkeypatch.setattr(video.tempfile, "TemporaryDirectory", lambda: nullcontext(folder))
    Path("a.mp4").write_text("precious")
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        video.write_video(np.zeros((frames, 64, 64, 3), np.uint8), "a.mp4")
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


@pytest.mark.parametrize(
    "make_agent",
    [lambda: lambda observation: 0, lambda: stack(37, 4), lambda: PPO("MlpPolicy", "Banana-v0", n_steps=64)],
)
def test_record_video_films_any_agent(make_agent):
    assert record_video(make_agent(), "a.gif", episodes=2, steps=1) == [0, 0]
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 4


def test_pygame_in_place_of_pygame_ce_is_named_with_the_cure(monkeypatch):
    monkeypatch.delattr("pygame.Window")
    assert "pip install pygame-ce" in cli("play").stderr


def test_a_long_and_fast_gif_has_every_frame_at_a_speed_that_browsers_keep():
    video.write_video((np.full((4, 4, 3), number % 2 * 255, np.uint8) for number in range(1001)), "a.gif", fps=200)
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (1001, 20)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("watch ddqn", "no display"),
        ("play", "no display"),
        ("watch ddqn -o a.avi", ".mp4 or .gif"),
        ("watch missing -o a.gif", "not a zip"),
        ("watch ddqn --speed nan -o a.gif", "at most 5"),
        ("watch ddqn --epsilon nan -o a.gif", "at most 1"),
        ("watch ddqn --env CartPole-v1 -o a.gif", "does not fit"),
    ],
)
def test_a_mistake_gets_a_message_before_any_step(monkeypatch, actions, command, message):
    unplug_the_display(monkeypatch)
    result = cli(*command.split())
    assert result.exit_code != 0 and message in result.stderr
    assert not actions and not list(Path().iterdir())


def test_space_pauses_the_right_arrow_steps_and_escape_quits(monkeypatch, actions):
    script = {3: tap("space"), 6: tap("right"), 9: tap("space"), 12: tap("escape")}
    screen = Screen(monkeypatch, script)
    assert cli("watch", "ddqn", "--speed", 2).exit_code == 0
    assert len(actions) == 2 + 1 + 3 and screen.now == pytest.approx(100 + 11 * 0.05)


def test_a_window_closes_by_itself_after_the_episodes_asked_for(monkeypatch):
    Screen(monkeypatch)
    result = cli("watch", "ddqn", "-n", 2, "--steps", 1, "--speed", 0.1)
    assert result.stdout == "Episode 1: score 0 in 1 steps\nEpisode 2: score 0 in 1 steps\n"


def test_play_waits_for_keys_counts_taps_and_prefers_the_later_key(monkeypatch, actions):
    script = {3: tap("s"), 5: down("up"), 7: down("left"), 8: up("left"), 9: up("up"), 11: tap("d"), 13: tap("escape")}
    Screen(monkeypatch, script)
    assert cli("play").exit_code == 0
    assert actions == [1, 0, 0, 2, 0, 3]


def test_play_stops_at_the_end_of_an_episode_until_enter(monkeypatch, actions):
    monkeypatch.setattr("sb3_banana.envs.backends.EPISODE_STEPS", 3)
    Screen(monkeypatch, {2: down("up"), 9: tap("return"), 12: tap("escape")})
    result = cli("play")
    assert (result.exit_code, result.stdout, actions) == (0, "You scored 0.\n", [0] * 5)


def test_play_refuses_another_task(tmp_path, monkeypatch):
    Screen(monkeypatch)
    result = cli("play", "--executable", make_player(tmp_path, "mlagents", counting=True, observation_size=8))
    assert result.exit_code == 1 and "another task" in result.stderr
