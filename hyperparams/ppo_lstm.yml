# A baseline with a memory: sb3-contrib's recurrent PPO, with the settings of ppo.yml and a small LSTM.
# This file serves the Banana environments only; all others keep Zoo's own entries.
Banana-v0: &banana
  n_timesteps: 600000
  n_envs: 16
  policy: MlpLstmPolicy
  policy_kwargs:
    net_arch: [64]
    lstm_hidden_size: 64
  n_steps: 64 # of each env, between updates
  batch_size: 256
  n_epochs: 4
  gamma: 0.95
  gae_lambda: 0.9
  ent_coef: 0.01
  learning_rate: lin_0.003 # falls linearly to 0

BananaMemory-v0: *banana

# Zoo's own default entry, for the camera, with the policy that this algorithm needs.
default:
  n_timesteps: 1000000
  policy: MlpLstmPolicy
