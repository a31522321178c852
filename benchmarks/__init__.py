"""Side-by-side timings against other tools. Run one with `python -m benchmarks.NAME`."""
