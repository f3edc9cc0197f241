"""Random models and schedules, made from the op definitions."""
