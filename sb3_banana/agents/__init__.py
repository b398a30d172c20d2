"""Getting an agent in or out: loading one, rebuilding its environment, import, export and the shipped agents."""
