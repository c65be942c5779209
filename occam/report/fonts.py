"""Installed fonts for the letters that matplotlib's own font lacks, such as Devanagari."""

from functools import cache
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_OWN = "DejaVu Sans"


def lend_fonts(figure: Figure) -> set[str]:
    """Give each text the fonts that it needs. Returns the letters that no font has."""
    lacking = set()
    for text in figure.findobj(Text):
        families = {each: _family_with(each) for each in text.get_text() if not each.isascii()}
        lacking |= {letter for letter, family in families.items() if family is None}
        if others := sorted({each for each in families.values() if each} - {_OWN}):
            text.set_fontfamily([_OWN, *others, "sans-serif"])
    return lacking


@cache
def _family_with(letter: str) -> str | None:
    for path in _font_files():
        try:
            font = FT2Font(path)
            if font.get_char_index(ord(letter)):
                fontManager.addfont(path)  # it may be newer than matplotlib's list of fonts
                return font.family_name
        except (OSError, RuntimeError):  # unreadable, or not scalable
            continue
    return None


@cache
def _font_files() -> list[str]:
    """Plain sans-serif faces first. A last-resort font has only boxes, for every letter."""
    paths = [Path(path) for path in findSystemFonts() if "LastResort" not in path]
    paths.sort(key=lambda path: ("Sans" not in path.name, "Regular" not in path.name, path))
    return [str(findfont(_OWN)), *map(str, paths)]
