"""A row of cells, by the titles of their columns."""

Row = dict[str, object]

COST = (
    "parameters", "weight_bytes", "macs", "flops", "bytes_read", "bytes_written",
    "flops_per_byte",
)  # fmt: skip
ESTIMATED = ("low_ms", "high_ms", "ideal_ms", "bound")


def pick(section: object, names: tuple[str, ...]) -> Row:
    """Return some fields of a section of the record. If it is absent, they are empty."""
    return {name: getattr(section, name) if section else None for name in names}
