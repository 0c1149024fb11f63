"""Side-by-side timings. `python -m benchmarks` regenerates docs/benchmarks.md."""
