"""A DQN agent with a replay buffer and a target network."""

import copy
import random
from collections import deque

import numpy as np
import torch
from torch.nn import functional

BATCH_SIZE = 64
GAMMA = 0.99
TAU = 0.001  # how far the target network moves toward the online one after each update
LEARNING_RATE = 0.0005
STEPS_PER_UPDATE = 4


class Agent:
    def __init__(self, network, action_size, buffer_size=100_000):
        self.network = network
        self.target_network = copy.deepcopy(network)
        self.optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
        self.action_size = action_size
        self.buffer = deque(maxlen=buffer_size)
        self.steps = 0

    def act(self, state, epsilon=0.0):
        """A random action with probability epsilon, and otherwise the best one."""
        if random.random() < epsilon:
            return random.randrange(self.action_size)
        with torch.no_grad():
            return self.network(as_batch([state])).argmax().item()

    def step(self, state, action, reward, next_state, done):
        """Store a transition, and learn every few steps."""
        self.buffer.append((state, action, reward, next_state, done))
        self.steps += 1
        if self.steps % STEPS_PER_UPDATE == 0 and len(self.buffer) >= BATCH_SIZE:
            self.learn(random.sample(self.buffer, BATCH_SIZE))

    def learn(self, transitions):
        states, actions, rewards, next_states, dones = map(as_batch, zip(*transitions, strict=True))
        with torch.no_grad():
            targets = rewards + GAMMA * (1 - dones) * self.target_network(next_states).amax(dim=1)
        values = self.network(states).gather(1, actions.long()[:, None])[:, 0]
        self.optimizer.zero_grad()
        functional.mse_loss(values, targets).backward()
        self.optimizer.step()
        with torch.no_grad():
            for target, online in zip(self.target_network.parameters(), self.network.parameters(), strict=True):
                target.lerp_(online, TAU)


def as_batch(values):
    return torch.from_numpy(np.array(values, dtype=np.float32))
