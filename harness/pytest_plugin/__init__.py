"""Runs YAML cases as pytest tests. `parity_pytest`, the module that pytest loads, turns here once it meets a case."""
