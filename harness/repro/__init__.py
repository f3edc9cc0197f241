"""Writes a standalone script that shows a finding. `trial.reproduce` is the way in."""
