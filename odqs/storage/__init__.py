"""A run's folder, on a local disk or behind any fsspec URL."""

# The layout of episodes/, failures/, progress.json and summary.json.
# Format 2 only adds columns and keys, so a file of format 1 is read with their defaults.
FORMAT_VERSION = 2
