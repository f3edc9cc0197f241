"""Renderers of results. They are found through entry points, and read results only."""
