"""The PyTorch adapters."""
