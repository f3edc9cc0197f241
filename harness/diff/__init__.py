"""`parity diff`: records two training scripts, and reports the first thing in which their steps differ."""
