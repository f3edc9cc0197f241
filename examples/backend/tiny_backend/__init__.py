"""A small NumPy backend, and its adapter for parity-harness."""
