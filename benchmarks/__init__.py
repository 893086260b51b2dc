"""Benchmarks. Each figure is a ratio from one run; docs/ has the methods."""
