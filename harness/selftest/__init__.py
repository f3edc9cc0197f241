"""The harness scores itself: on faults that are planted, and on runs that are correct."""
