"""The names by which a run and its results know adapters."""


def split_label(label: str) -> tuple[str, str | None]:
    """`torch@old` is the adapter `torch` under the interpreter `old`."""
    adapter, at, interpreter = label.partition("@")
    return adapter, interpreter if at else None
