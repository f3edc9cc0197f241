"""The Paddle adapters."""
