"""The Q-networks."""

from torch import nn


class QNetwork(nn.Module):
    """From the 37 observed values to a value for each action."""

    def __init__(self, state_size, action_size, hidden_size=64):
        super().__init__()
        self.fc1 = nn.Linear(state_size, hidden_size)
        self.fc2 = nn.Linear(hidden_size, hidden_size)
        self.fc3 = nn.Linear(hidden_size, action_size)

    def forward(self, states):
        return self.fc3(self.fc2(self.fc1(states).relu()).relu())


class PixelQNetwork(nn.Module):
    """From camera frames, 84 x 84 x 3 with values from 0 to 255, to a value for each action."""

    def __init__(self, action_size):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, kernel_size=8, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, kernel_size=4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 9 * 9, 128),
            nn.ReLU(),
            nn.Linear(128, action_size),
        )

    def forward(self, frames):
        return self.layers(frames.permute(0, 3, 1, 2) / 255)
