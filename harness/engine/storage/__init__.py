"""Saved models, parameters and checkpoints: JSON and safetensors, never pickle."""
