# python -m rl_zoo3.train --algo rainbow --env Banana-v0
# docs/algorithms.md explains the settings.

Banana-v0: &banana
  mask_source: auto # for an ML-Agents player with another task
  n_timesteps: 600000 # environment steps: 2,000 episodes of 300

  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]

  target_rule: double
  n_steps: 5
  cut_returns: false # tuned with returns that run on through random actions
  dueling: true
  prioritized: true
  priority_alpha: 0.5
  priority_beta: 0.4 # rises to 1 over the run
  noisy: true # takes the place of epsilon; false brings epsilon back
  noisy_sigma: 0.2
  n_atoms: 51 # 1 switches the distribution off

  mirror: true # the task is left-right symmetric. Without this, some seeds learn to turn one way only.
  gap_penalty: 0.5
  gamma: 0.95
  tau: 0.03
  predict_with: target
  learning_rate: lin_0.003 # falls linearly to 0
  weight_decay: 0.1 # keeps the network from learning noise by heart
  batch_size: 128
  train_freq: 16
  buffer_size: 200000
  learning_starts: 2000

BananaMemory-v0: *banana

# ddqn.yml explains the settings for pixels.
VisualBanana-v0:
  n_timesteps: 720000 # environment steps: 2,400 episodes
  n_envs: 16
  env_kwargs:
    frame_size: 14
    below_horizon: true
  frame_stack: 4
  policy: sb3_banana.rainbow.policies.SmallCnnPolicy
  policy_kwargs:
    optimizer_kwargs: {fused: true}
  mirror: true
  n_steps: 6
  cut_returns: false # tuned with returns that run on through random actions
  gap_penalty: 0.6
  priority_alpha: 0.2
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

# Any Atari game. Not tuned: the settings of ddqn.yml, with every extension on.
atari:
  n_timesteps: 10000000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  env_kwargs: {frameskip: 1} # the wrapper skips 4 frames itself
  frame_stack: 4
  policy: CnnPolicy
  n_steps: 3
  v_min: -10 # the wrapper clips each reward to -1, 0 or 1
  v_max: 10
  max_grad_norm: 10
  gamma: 0.99
  target_update_interval: 1000
  learning_rate: 0.0001
  batch_size: 32
  train_freq: 4
  buffer_size: 250000 # 1.8 GB when full, since each frame is stored once
  learning_starts: 2000

# Any other environment: the default entry of ddqn.yml, with every extension on. Epsilon stays on beside the noise.
default:
  n_timesteps: 100000
  policy: auto # the one that fits the observations
  policy_kwargs:
    net_arch: [128, 128]
  mask_source: auto # obey the environment's action masks, if it has any
  scaling: true # the size of observations and rewards does not matter
  planes: true # read a board as planes of flags, centred on the piece that moves
  gamma: auto # a few learners race, and their scores choose these two
  weight_decay: auto
  novelty: true # look for new observations while hardly any reward has been found
  n_steps: 3
  gap_penalty: 0.5
  tau: 0.02
  predict_with: target
  learning_rate: 0.0015
  learning_rate_halved_at: 25000 # environment steps. It is a third at twice as many, and so on.
  batch_size: 64
  train_freq: 8
  replay_ratio: 0.5 # gradient steps for each environment step
  buffer_size: 100000
  learning_starts: 1000
  exploration_steps: 6000 # epsilon falls linearly over this many
  exploration_final_eps: 0.15 # with less, an agent may settle for a safe but poor habit
  exploration_hold: 40 # steps at most
  priority_beta_steps: 100000
