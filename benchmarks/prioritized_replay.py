"""What prioritized replay costs: drawing a batch and updating its priorities, against SB3's uniform sampling.

    python -m benchmarks.prioritized_replay

The buffers are full of Banana-sized transitions (37 floats), and their priorities are uneven. The contenders take turns
in short rounds, so that a busy machine slows all alike. The figures are medians of processor time.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from benchmarks.common import describe_machine, print_table, take_turns
from sb3_banana.rainbow.priorities import priorities_of, samples_at

SIZES = (100_000, 1_000_000)
BATCH_SIZE, ALPHA, BETA, GAMMA = 64, 0.5, 0.4, 0.99
ROUNDS, CALLS = 31, 200


def full_buffer(size: int, generator: np.random.Generator) -> ReplayBuffer:
    buffer = ReplayBuffer(size, spaces.Box(0, 1, (37,)), spaces.Discrete(4), device="cpu")
    for array in (buffer.observations, buffer.next_observations, buffer.rewards):
        generator.random(dtype=np.float32, out=array)
    buffer.actions[:] = generator.integers(4, size=buffer.actions.shape)
    buffer.dones[299::300] = buffer.timeouts[299::300] = 1
    buffer.full = True
    priorities_of(buffer, ALPHA).update(np.arange(size), generator.exponential(size=size))
    return buffer


def with_three_steps(buffer: ReplayBuffer) -> ReplayBuffer:
    """The same memory, as SB3's n-step buffer."""
    twin = NStepReplayBuffer(1, buffer.observation_space, buffer.action_space, n_steps=3, gamma=GAMMA)
    vars(twin).update(vars(buffer))
    return twin


def uniform(buffer: ReplayBuffer) -> Callable[[], object]:
    return lambda: buffer.sample(BATCH_SIZE)


def prioritized(buffer: ReplayBuffer, generator: np.random.Generator) -> Callable[[], object]:
    errors = iter(generator.exponential(size=(ROUNDS * CALLS, BATCH_SIZE)).astype(np.float32))

    def sample_and_update() -> None:
        batch = samples_at(buffer, *priorities_of(buffer, ALPHA).draw(BATCH_SIZE, BETA), GAMMA, None)
        priorities_of(buffer, ALPHA).update(batch.indices, next(errors))

    return sample_and_update


def microseconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    for _ in range(CALLS):
        call()
    return (time.process_time() - start) / CALLS * 1e6


def main() -> None:
    th.set_num_threads(1)
    np.random.seed(0)
    generator = np.random.default_rng(0)
    calls = {}
    for size in SIZES:
        one_step = full_buffer(size, generator)
        for n_steps, buffer in ((1, one_step), (3, with_three_steps(one_step))):
            calls["uniform", n_steps, size] = uniform(buffer)
            calls["prioritized", n_steps, size] = prioritized(buffer, generator)
    times = take_turns({name: partial(microseconds, call) for name, call in calls.items()}, ROUNDS)
    cost = {name: np.median(own) for name, own in times.items()}

    rows = []
    for n_steps in (1, 3):
        for size in SIZES:
            theirs, ours = cost["uniform", n_steps, size], cost["prioritized", n_steps, size]
            growth = ours / cost["prioritized", n_steps, SIZES[0]]
            rows.append([n_steps, f"{size:,}", f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}", f"{growth:.2f}"])
    header = ["n_steps", "Transitions", "SB3, uniform (µs)", "Prioritized (µs)", "Times SB3's", "Times that at 100,000"]
    print_table(header, rows)
    print(f"\nBatches of {BATCH_SIZE}. {describe_machine()}")


if __name__ == "__main__":
    main()
