"""The error that every reader of data raises."""


class DataError(Exception):
    """A data file is missing, or is not what the case says."""
