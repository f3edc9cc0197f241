"""Writes a standalone script that shows a finding. `script.reproduce` is the way in."""
