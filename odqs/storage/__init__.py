"""A run's folder, on a local disk or behind any fsspec URL."""

# The layout of episodes/, failures/, progress.json and summary.json.
FORMAT_VERSION = 1
