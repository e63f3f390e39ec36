"""The sparse ops beside their peers. Run `python -m benchmarks.ops --help`."""
