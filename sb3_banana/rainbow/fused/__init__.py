"""Rainbow's fast path for small MLPs on a CPU, where a torch call costs more than the arithmetic that it does.

``policies.py`` and ``losses.py`` are the definition. This draws the same random numbers and changes the same tensors.
"""
