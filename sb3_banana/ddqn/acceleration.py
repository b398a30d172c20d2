"""Whether a model learns faster on the CPU."""

from sb3_banana.ddqn.ddqn import DoubleDQN

prefers_cpu = DoubleDQN.prefers_cpu
