# The randomized Double DQN of ddqn.yml, with a dueling network and prioritized replay and nothing else.
# python -m rl_zoo3.train --algo rainbow --env Banana-v0 -conf rainbow-dueling-per.yml

Banana-v0: &banana
  n_timesteps: 600000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]

  target_rule: randomized
  dueling: true
  prioritized: true
  priority_alpha: 0.5
  priority_beta: 0.4
  n_steps: 1
  noisy: false
  n_atoms: 1

  gamma: 0.99
  tau: 0.001
  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4
  buffer_size: 100000
  learning_starts: 64
  exploration_initial_eps: 1.0
  exploration_decay: 0.995
  exploration_final_eps: 0.01

default: *banana
