"""A run's folder, on a local disk or behind any fsspec URL."""

# The layout of episodes/, failures/, progress.json and summary.json.
# Each format only adds columns and keys, so an earlier file is read with their defaults.
FORMAT_VERSION = 3
