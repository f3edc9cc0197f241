"""Public silent bugs, each re-created with a right twin, and their scorecard. See docs/real-bugs.md."""
