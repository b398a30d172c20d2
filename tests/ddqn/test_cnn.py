import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from sb3_banana import DoubleDQN
from sb3_banana.ddqn.cnn import ColumnCNN, ColumnFilters, DuelingOutput, SmallCnnPolicy, row_changes


def images(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def test_the_column_filters_are_a_convolution():
    th.manual_seed(0)
    filters, frames = ColumnFilters(6, 4), th.randn(5, 6, 7)
    th.testing.assert_close(filters(frames), nn.functional.conv1d(frames, filters.weight, filters.bias))


def test_row_changes_are_the_log_of_each_rows_mean_change_in_the_first_channel():
    stacks = th.zeros(1, 3, 3, 2, 2)
    stacks[0, 1, 0] = th.tensor([[4.0, 2.0], [0.0, 0.0]])
    stacks[0, 2, 0] = th.tensor([[2.0, 4.0], [0.0, 14.0]])
    stacks[0, 2, 1:] = 255
    th.testing.assert_close(row_changes(stacks), th.tensor([[4.0, 1.0, 3.0, 8.0]]).log())


def test_the_dueling_output_adds_the_value_to_centred_advantages():
    output = DuelingOutput(1, 3)
    output.load_state_dict({"weight": th.tensor([[10.0], [1.0], [2.0], [6.0]]), "bias": th.zeros(4)})
    assert output(th.tensor([[1.0], [2.0]])).tolist() == [[8, 9, 13], [16, 18, 26]]


@pytest.mark.parametrize(("shape", "frame_channels"), [((12, 14, 14), 3), ((3, 84, 84), 3), ((4, 20, 30), 1)])
def test_the_features_of_a_stack_ignore_its_brightness_and_the_rest_of_the_batch(shape, frame_channels):
    th.manual_seed(0)
    extractor = ColumnCNN(images(*shape), 16, frame_channels=frame_channels)
    batch = th.randint(0, 200, (3, *shape)).float()
    before = batch.clone()
    features = extractor(batch)
    assert batch.equal(before)
    assert features.shape == (3, 16) and not features[0].equal(features[1])
    th.testing.assert_close(extractor(batch[1:2] + 50), features[1:2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (37,)), images(14, 14, 15)])
def test_what_is_not_a_stack_of_frames_is_refused(space):
    with pytest.raises(ValueError, match="takes uint8 images with 3 channels a frame"):
        ColumnCNN(space)


class MovingBar(gym.Env):
    """A bar jumps to the left or to the right, and the action must say which. No single frame tells."""

    observation_space = images(8, 8, 3)
    action_space = spaces.Discrete(2)

    def frame(self):
        frame = np.full((8, 8, 3), 100, np.uint8)
        frame[:, self.column] = 200
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column, self.direction = 0, None
        return self.frame(), {}

    def step(self, action):
        reward = float(action == self.direction)
        self.direction = self.np_random.integers(2)
        self.column = (self.column + 2 * self.direction - 1) % 8
        return self.frame(), reward, False, False, {}


def test_it_learns_from_what_only_a_stack_shows_and_survives_saving(tmp_path):
    env = VecFrameStack(make_vec_env(MovingBar, 4), 2)
    model = DoubleDQN(SmallCnnPolicy, env, 3e-3, gamma=0, batch_size=32, train_freq=1, seed=0).learn(800)
    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pth")
    for agent in (model, DoubleDQN.load(tmp_path / "model.zip"), SmallCnnPolicy.load(tmp_path / "policy.pth")):
        env.reset()
        observations = env.step(np.zeros(4))[0]
        for _ in range(20):
            observations, rewards, _, _ = env.step(agent.predict(observations, deterministic=True)[0])
            assert rewards.all()
