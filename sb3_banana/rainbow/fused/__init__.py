"""Rainbow's fast path for small MLPs on a CPU, where a torch call costs more than the arithmetic that it does.

It repeats ``policies.py`` and ``losses.py`` in NumPy, with the gradients written out, on views of torch's own tensors
and with the same random numbers. Those two files define the algorithm, and the tests hold this to them.
"""
