"""Trains a DQN agent on Banana, and writes checkpoint.pth and scores.txt. It knows only the course's client."""

import argparse
import random

import numpy as np
import torch
from agent import Agent
from model import PixelQNetwork, QNetwork
from unityagents import UnityEnvironment

SOLVED_SCORE = 13


def make_agent(env, seed=0):
    random.seed(seed)
    torch.manual_seed(seed)
    brain = env.brains[env.brain_names[0]]
    action_size = brain.vector_action_space_size
    if brain.number_visual_observations:
        return Agent(PixelQNetwork(action_size), action_size, buffer_size=20_000)
    return Agent(QNetwork(brain.vector_observation_space_size, action_size), action_size)


def state_of(info):
    if info.visual_observations:
        return np.rint(info.visual_observations[0][0] * 255).astype(np.uint8)  # bytes keep the replay buffer small
    return info.vector_observations[0]


def train(env, agent, episodes=1000):
    """Learn until the last 100 episodes average 13, and return every episode's score."""
    brain_name = env.brain_names[0]
    scores, epsilon = [], 1.0
    for episode in range(1, episodes + 1):
        state = state_of(env.reset(train_mode=True)[brain_name])
        score, done = 0.0, False
        while not done:
            action = agent.act(state, epsilon)
            info = env.step(action)[brain_name]
            next_state, reward, done = state_of(info), info.rewards[0], info.local_done[0]
            agent.step(state, action, reward, next_state, done)
            state, score = next_state, score + reward
        scores.append(score)
        epsilon = max(0.01, epsilon * 0.995)

        mean = np.mean(scores[-100:])
        if episode >= 100 and mean >= SOLVED_SCORE:
            print(f"Solved at episode {episode}: mean score {mean:.2f}")
            break
        if episode % 100 == 0 or episode == episodes:
            print(f"Episode {episode}: mean score {mean:.2f}", flush=True)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file_name", nargs="?", default="Banana.app", help="a player; VisualBanana.app for pixels")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    env = UnityEnvironment(file_name=args.file_name, seed=args.seed)
    agent = make_agent(env, args.seed)
    scores = train(env, agent, args.episodes)
    env.close()
    torch.save(agent.network.state_dict(), "checkpoint.pth")
    np.savetxt("scores.txt", scores, fmt="%g")


if __name__ == "__main__":
    main()
