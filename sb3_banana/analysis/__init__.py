"""Numbers and figures from agents and runs."""
