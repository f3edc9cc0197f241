"""The adapters that ship with the harness. They are found through entry points."""
