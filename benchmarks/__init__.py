"""Benchmarks. Each figure is a ratio from one run; docs/performance.md has the methods."""
