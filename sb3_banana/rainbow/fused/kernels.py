"""The loops that NumPy would need several passes for. All arrays are contiguous float32."""

import numpy as np

from sb3_banana.jit import compiled

# An idle unit's Adam moments decay toward denormal numbers, on which processors are many times slower.
NEGLIGIBLE = np.float32(1e-35)


@compiled
def add_noise(
    noisy: np.ndarray, mean: np.ndarray, sigma: np.ndarray, noise_in: np.ndarray, noise_out: np.ndarray
) -> None:
    """``noisy[:] = mean + sigma * outer(noise_out, noise_in)``"""
    for row in range(mean.shape[0]):
        scale = noise_out[row]
        for column in range(mean.shape[1]):
            noisy[row, column] = mean[row, column] + sigma[row, column] * (scale * noise_in[column])


@compiled
def times_noise(product: np.ndarray, matrix: np.ndarray, noise_in: np.ndarray, noise_out: np.ndarray) -> None:
    """``product[:] = matrix * outer(noise_out, noise_in)``"""
    for row in range(matrix.shape[0]):
        scale = noise_out[row]
        for column in range(matrix.shape[1]):
            product[row, column] = matrix[row, column] * (scale * noise_in[column])


@compiled
def shape_noise(gaussians: np.ndarray) -> None:
    """As ``noisy.draw_noise``, in place."""
    for i in range(len(gaussians)):
        gaussians[i] = np.copysign(np.sqrt(abs(gaussians[i])), gaussians[i])


@compiled
def add_bias(outputs: np.ndarray, bias: np.ndarray, relu: bool) -> None:
    for row in range(outputs.shape[0]):
        for column in range(outputs.shape[1]):
            value = outputs[row, column] + bias[column]
            outputs[row, column] = np.float32(0) if relu and value < 0 else value


@compiled
def project(values: np.ndarray, probabilities: np.ndarray, v_min: float, v_max: float) -> np.ndarray:
    """As ``categorical.project``."""
    last = probabilities.shape[1] - 1
    atoms_per_unit = last / (v_max - v_min)
    projected = np.zeros_like(probabilities)
    for row in range(len(values)):
        for atom in range(last + 1):
            position = min(max((values[row, atom] - v_min) * atoms_per_unit, 0.0), last)
            below = min(int(position), last - 1) if position > 0 else 0  # in bounds for NaN too
            share_above = probabilities[row, atom] * (position - below)
            projected[row, below] += probabilities[row, atom] - share_above
            projected[row, below + 1] += share_above
    return projected


@compiled
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    step: np.ndarray,
    learning_rate: float,
    betas: tuple[float, float],
    eps: float,
) -> None:
    """As ``torch.optim.Adam``, on one flattened parameter and its state."""
    step[0] += 1
    step_size = np.float32(learning_rate / (1 - betas[0] ** step[0]))
    correction = np.float32((1 - betas[1] ** step[0]) ** -0.5)
    mean_rate, square_rate, floor = np.float32(1 - betas[0]), np.float32(1 - betas[1]), np.float32(eps)
    for i in range(len(weights)):
        new_mean = mean[i] + mean_rate * (gradient[i] - mean[i])
        new_square = square[i] + square_rate * (gradient[i] * gradient[i] - square[i])
        weights[i] -= step_size * new_mean / (np.sqrt(new_square) * correction + floor)
        mean[i] = np.float32(0) if abs(new_mean) < NEGLIGIBLE else new_mean
        square[i] = np.float32(0) if new_square < NEGLIGIBLE else new_square


@compiled
def move_toward(target: np.ndarray, online: np.ndarray, tau: float) -> None:
    keep, take = np.float32(1 - tau), np.float32(tau)
    for i in range(len(target)):
        target[i] = target[i] * keep + online[i] * take
