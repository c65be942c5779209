"""The job kinds of this package."""

from occam.jobs.kind import JobKind
from probing.result import RankResult
from probing.spec import RankSpec

RANK = JobKind(
    name="probe.rank",
    help="Rank encoders, layers and probes by their evidence for a property.",
    examples=(
        "probe rank --model bert-base --property tense",
        "probe rank --model bert-base --model gpt2 --property upos --data UD_English-EWT",
        "probe rank --representations vectors.npz --out results",
    ),
    spec=RankSpec,
    result=RankResult,
    runner="probing.job:run",
    terminal_view="probing.views.terminal:view",
    page_view="probing.views.page:page",
)
