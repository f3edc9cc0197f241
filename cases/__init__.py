"""The shipped suite, and the record of known differences."""
