"""Small pieces of English that notes and views share."""

from collections.abc import Sequence

MAX_NAMED = 8


def listing(names: Sequence[str], last: str = "and", quote: bool = True) -> str:
    """`'a', 'b' and 'c'`; of a long list, the first few and a count."""
    words = [repr(name) if quote else name for name in names]
    if len(words) > MAX_NAMED:
        words[MAX_NAMED - 1 :] = [f"{len(words) - MAX_NAMED + 1:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
