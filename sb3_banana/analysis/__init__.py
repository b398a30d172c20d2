"""What follows training: loading, evaluating, comparing, importing and exporting agents."""
