"""Benchmarks of jaxkern beside its peers. Run `python -m bench --help`."""
