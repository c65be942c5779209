"""A report's headlines and tables as a LaTeX document, from which each table can be copied."""

import re
from collections.abc import Iterable

from occam.report.document import Column, Report, TextTable
from occam.report.text import spelled

_PREAMBLE = r"""% Text outside the Latin alphabet needs lualatex or xelatex, and a font that has it.
\documentclass{article}
\usepackage{iftex}
\ifPDFTeX \usepackage[T1]{fontenc} \else \usepackage{fontspec} \fi
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,longtable}
\begin{document}"""
_SHRINK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_PAGE_ROWS, _PAGE_PROSE_ROWS = 45, 20  # a table with more does not fit on one page
_PROSE, _LEAST_PROSE = 0.4, 0.15  # of a line, for a table's columns of prose
_LINE_LETTERS, _GAP_LETTERS = 100, 2.4  # bold ones at the size of a long table; between columns
_FLOATS = 10  # LaTeX can hold back only so many tables before it must place them
_SYMBOLS = {
    **{each: f"\\{each}" for each in "#$%&_{}"},
    **{each: f"{{{each}}}" for each in "[]*"},  # after a line break they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "²": r"$^2$",
    "°": r"$^\circ$",
    "Δ": r"$\Delta$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
}
_LIGATURE = re.compile(r"([-,'])(?=\1)")


def render_latex(report: Report) -> str:
    """Return a whole document: the headlines of a report, and then each table with its legend."""
    parts = [_PREAMBLE, rf"\section*{{{_escaped(report.title)}}}", _escaped(report.subtitle)]
    for title, text in report.headlines():
        parts.append(rf"\paragraph{{{_escaped(title)}.}} {_escaped(text)}")
    for number, (caption, table) in enumerate(report.tables(), start=1):
        parts.append(_table(_escaped(caption), table))
        if number % _FLOATS == 0:
            parts.append(r"\clearpage")
    return "\n\n".join([*parts, r"\end{document}"]) + "\n"


def _table(caption: str, table: TextTable) -> str:
    prose = sum(column.prose for column in table.columns)
    is_long = len(table.rows) > (_PAGE_PROSE_ROWS if prose else _PAGE_ROWS)
    share = _room_for_prose(table) if is_long else _PROSE
    paragraph = rf"p{{{share / max(1, prose):.2f}\linewidth}}"
    layout = "".join(paragraph if it.prose else "r" if it.numeric else "l" for it in table.columns)
    titles = _line(_escaped(column.full_title) for column in table.columns)
    head, rows = [r"\toprule", titles, r"\midrule"], []
    for index, row in enumerate(table.rows):
        bold = index in table.emphasised
        rows.append(_line(_cell(*pair, bold) for pair in zip(row, table.columns, strict=True)))
    legend = [rf"\par\smallskip{{\footnotesize {_escaped(text)}\par}}" for text in table.legend]
    if is_long:
        start = [rf"{{\footnotesize\begin{{longtable}}{{{layout}}}", rf"\caption{{{caption}}}\\"]
        body = [*head, r"\endfirsthead", *head, r"\endhead", *rows, r"\bottomrule"]
        return "\n".join([*start, *body, r"\end{longtable}}", *legend])
    start = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{caption}}}", _SHRINK]
    body = [rf"\begin{{tabular}}{{{layout}}}", *head, *rows, r"\bottomrule", r"\end{tabular}}"]
    return "\n".join([*start, *body, *legend, r"\end{table}"])


def _room_for_prose(table: TextTable) -> float:
    """Return the share of a line that the other columns leave. A long table cannot be shrunk."""
    letters = _GAP_LETTERS * len(table.columns) + sum(
        max(len(column.full_title), *(len(row[at]) for row in table.rows))
        for at, column in enumerate(table.columns)
        if not column.prose
    )
    return min(max(1 - letters / _LINE_LETTERS, _LEAST_PROSE), _PROSE)


def _cell(text: str, column: Column, bold: bool) -> str:
    if column.numeric:
        text = re.sub(r"-(?=[0-9])", "\N{MINUS SIGN}", text)
    return rf"\textbf{{{_escaped(text)}}}" if bold and text else _escaped(text)


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", spelled(text).translate(str.maketrans(_SYMBOLS)))
