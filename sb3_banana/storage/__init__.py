"""Saving and loading: the file format, the record of the task, safe unpickling and secrets."""
