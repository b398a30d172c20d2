# python -m rl_zoo3.train --algo rainbow --env Banana-v0
# docs/rainbow.md explains the switches. The other settings are those of ddqn.yml.

Banana-v0: &banana
  n_timesteps: 200100 # environment steps: 667 episodes of 300

  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]

  target_rule: double
  n_steps: 3
  dueling: true
  prioritized: true
  priority_alpha: 0.5
  priority_beta: 0.4 # rises to 1 over the run
  noisy: true # takes the place of epsilon; false brings epsilon back
  noisy_sigma: 0.5
  n_atoms: 51 # 1 switches the distribution off
  v_min: -2 # a good agent's discounted return is about 5
  v_max: 10

  gamma: 0.99
  tau: 0.001
  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4
  buffer_size: 100000
  learning_starts: 64

BananaMemory-v0: *banana

# ddqn.yml explains the settings for pixels.
VisualBanana-v0:
  n_timesteps: 192000 # environment steps: 640 episodes
  n_envs: 16
  env_kwargs:
    frame_size: 14
    below_horizon: true
  frame_stack: 4
  policy: sb3_banana.rainbow.policies.SmallCnnPolicy
  policy_kwargs:
    optimizer_kwargs: {fused: true}
  mirror: true
  n_steps: 8
  noisy_sigma: 0.1 # actions differ by hundredths
  n_atoms: 21
  v_min: -1
  v_max: 4
  gamma: 0.94
  tau: 0.02
  learning_rate: lin_0.001
  batch_size: 64
  train_freq: 100
  gradient_steps: 100
  buffer_size: 500000
  learning_starts: 4800
  exploration_decay: 0.975

CartPole-v1:
  n_timesteps: 300000
  stop_when_solved: true # at 475; most seeds need far fewer steps
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]
  n_steps: 20
  v_min: 0
  v_max: 100 # a reward of 1 at every step adds up to 1 / (1 - gamma)
  gamma: 0.99
  tau: 0.01
  learning_rate: lin_0.001 # falls linearly to 0
  batch_size: 64
  train_freq: 4
  buffer_size: 300000
  learning_starts: 1000

# Any other environment. Set v_min and v_max to the range of its discounted returns, then n_atoms to 51.
default:
  <<: *banana
  n_atoms: 1
