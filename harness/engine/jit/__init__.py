"""Turns a dygraph layer into a program, with both sides of each `if` on a tensor."""
