"""One bug a file. Its docstring is the data that `real_bugs.listing.Bug` describes."""
