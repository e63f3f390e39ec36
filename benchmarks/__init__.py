"""Benchmarks beside the peers. Run each from the checkout, as `python -m benchmarks.NAME --help`."""
