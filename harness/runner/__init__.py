"""Runs cells in worker processes. `harness.runner.pool.Pool` is the way in.

Nothing is imported here, so that workers can be started before NumPy and the ops are loaded.
"""
