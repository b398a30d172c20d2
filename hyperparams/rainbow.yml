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
