"""Cuts a case down while it goes on giving one finding. `search.shrink` is the way in."""
