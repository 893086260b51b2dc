"""From attempts to scores, and how far to trust their order."""
