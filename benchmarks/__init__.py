"""Benchmarks. Each figure is a ratio from one run; docs/results.md has the methods."""
