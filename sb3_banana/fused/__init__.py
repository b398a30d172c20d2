"""The fused path: compiled twins of the arithmetic of ``DoubleDQN`` and ``Rainbow``, for small networks on a CPU.

The torch code is the definition. A twin draws the same random numbers and changes the same tensors, and it runs only
while the code that it stands in for is unchanged. Each algorithm lists that code in its ``twins.py``, and
``definitions.py`` checks it. ``verdict.py`` decides which parts of a model have twins, and ``engine.py`` runs them.
"""
