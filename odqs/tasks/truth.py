"""A yes or a no, as a cell spells it."""

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)


def truth_of(cell: object) -> bool | None:
    """None if the cell is neither."""
    return _TRUTHS.get(str(cell).strip().casefold())
