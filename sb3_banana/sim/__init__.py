"""A simulator of Udacity's Banana scene, in NumPy and Numba alone."""
