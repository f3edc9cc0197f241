"""A conformance harness and parity checker for deep learning frameworks."""
