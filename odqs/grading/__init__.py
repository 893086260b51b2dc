"""Graders and leak checks. None of them calls a model."""
