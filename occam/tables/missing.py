"""The ways in which a cell says that it has no value."""

_USUAL = frozenset({"", "?", "na", "nan", "null", "<na>", "nat"})
_ANYWHERE = _USUAL - {"nat"} | {"n/a", "#n/a", "\\n"}
# Among labels these may be labels: the answer `none`, the class `-`.
_AMONG_NUMBERS = _ANYWHERE | _USUAL | {"none", "nil", "missing", "unknown", "n.a.", "nd", "n.d."}
_AMONG_NUMBERS |= {".", "..", "...", "-", "--", "---", "\u2013", "\u2014", "*"}
_AMONG_NUMBERS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}


def is_missing_label(cell: str) -> bool:
    return cell.strip().casefold() in _ANYWHERE


def is_missing_number(cell: str) -> bool:
    """Also for dates."""
    return cell.strip().casefold() in _AMONG_NUMBERS


def is_usual_mark(cell: str) -> bool:
    """Whether programs write this for a missing number. What people type is worth a note."""
    return cell.strip().casefold() in _USUAL
