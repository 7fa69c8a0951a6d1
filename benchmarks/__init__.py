"""Timings against other implementations. Run them with benchmarks/run."""
