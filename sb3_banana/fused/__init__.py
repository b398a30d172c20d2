"""The fused path: compiled twins of the methods of ``DoubleDQN`` and ``Rainbow``, for small networks on a CPU.

The torch code is the definition. A twin draws the same random numbers and changes the same tensors, and it runs only
while the code that it stands in for is unchanged. ``definitions.py`` checks that, ``allow_list.py`` decides which parts
of a model have twins, and ``engine.py`` runs them. The other modules hold the compiled functions.
"""
