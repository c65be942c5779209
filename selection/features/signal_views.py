"""What the report says of credible sets, stand-ins and false discoveries."""

from collections.abc import Iterator

from occam.report.document import Block, Column, PageOnly, Paragraph, TerminalOnly, TextTable
from occam.subsets.signals import COVERAGE
from occam.wording import counted, listed
from selection.features.result import FeaturesResult, Findings

_MAX_LINES = 8  # in the terminal
_ABOUT = (
    f"A {COVERAGE:.0%} credible set holds a column that matters, with at least that probability. "
    "Where it has several columns, they stand in for each other: the data are sure of the set "
    "without being sure of any member."
)
_SHORT_OF_IT = " A row with a lower P(any) is a group of stand-ins, but no credible set."


def signal_blocks(findings: Findings) -> Iterator[Block]:
    """Yield the credible sets and the other groups. The terminal has those of several columns."""
    sets = [(it.members, it.coverage, it.least_correlation) for it in findings.credible_sets]
    leads = {members[0] for members, _, _ in sets}
    groups = [
        (it.features, it.probability, it.least_correlation)
        for it in findings.groups
        if it.selected not in leads
    ]
    if not sets and not groups:
        return
    rows, lines = [], []
    copies = {each.name for each in findings.features if each.verdict == "excluded"}
    for at, (members, chance, least) in enumerate([*sets, *groups]):
        chosen = next((name for name in members if name in findings.selected), "")
        related = "" if least is None or len(members) == 1 else f"{least:.2f}"
        rows.append([", ".join(members), f"{chance:.2f}", related, chosen])
        if len(set(members) - copies) > 1:  # a copy has its line among the exclusions
            closeness = related and f"least correlation {related}; "
            lines.append(
                f"{'Credible set' if at < len(sets) else 'Stand-ins'}: {listed(members, 'or')}. "
                f"P(at least one) = {chance:.2f}; {closeness}{chosen or 'none'} is selected."
            )
    columns = [
        Column("Columns", prose=True),
        *(Column(title, numeric=True) for title in ("P(any)", "Least correlation")),
        Column("Selected"),
    ]
    legend = _ABOUT + _SHORT_OF_IT * bool(groups)
    if findings.false_discoveries is None:  # a result of release 0.1.0 has groups, and no sets
        legend = "The columns of a group can stand in for each other."
    muted = frozenset(range(len(sets), len(rows)) if sets else ())
    if not any(related for _, _, related, _ in rows):
        columns, rows = [*columns[:2], columns[3]], [[*row[:2], row[3]] for row in rows]
    yield PageOnly([TextTable(columns, rows, muted=muted, legend=[legend])])
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"{counted(len(lines) - _MAX_LINES, 'more group')}: --json has all."]
    for line in lines:
        yield TerminalOnly([Paragraph(line)])


def false_discovery_sentences(result: FeaturesResult) -> list[Block]:
    """Return how many of the findings are expected to be false, if `--fdr` chose them."""
    found = result.false_discoveries
    if found is None or result.spec.get("fdr") is None or not found.findings:
        return []
    grouped = " A group of stand-ins counts as one finding, which is true if any member matters."
    return [
        Paragraph(
            f"Of {counted(found.findings, 'finding')}, {found.expected_share * found.findings:.2f} "
            f"are expected to be false: a share of {found.expected_share:.3f}, where --fdr allows "
            f"{result.spec['fdr']}.{grouped * bool(result.groups)}"
        )
    ]
