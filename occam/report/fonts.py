"""Installed fonts for the letters that matplotlib's own font lacks, such as Devanagari."""

from functools import cache

from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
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
    fonts = [font for font in fontManager.ttflist if "Last Resort" not in font.name]
    fonts.sort(key=lambda font: (font.name != _OWN, "Sans" not in font.name, font.name))
    return next((font.name for font in fonts if _has(font.fname, letter)), None)


def _has(path: str, letter: str) -> bool:
    try:
        return FT2Font(path).get_char_index(ord(letter)) != 0
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
        return False
