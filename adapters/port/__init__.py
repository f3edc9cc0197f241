"""Each framework's half of `harness.port`: copying, observing and stepping a user's own model."""
