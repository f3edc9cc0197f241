"""Compares two recorded runs: their maths, their precision, and where a difference enters."""
