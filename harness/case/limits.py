"""The stated limits of a case. Those on the YAML text itself are in `harness.support.documents`."""

MAX_STEPS = 1_000_000
MAX_NODES = 20_000
"""After unrolling."""
MAX_VARIANTS = 256
MAX_AXES = 8
MAX_ELEMENTS = 1 << 27
"""Of one tensor, and of one data file."""
GIB = 1 << 30
DEFAULT_MEMORY_GIB = 8
"""For one cell, beyond what the framework takes to start. A case may set another with `memory_gib`."""
MAX_MEMORY_GIB = 1_000_000
MAX_PROCESSES = 16
"""Loader workers, or places."""
