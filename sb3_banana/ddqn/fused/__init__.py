"""The fast path: ``DoubleDQN``'s arithmetic in compiled code, for ReLU MLPs on a CPU.

The torch code in ``ddqn.py`` is the definition. This draws the same random numbers and changes the same tensors.
"""
