"""Runs benchmarks one after another, each in its own process."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from subprocess import CalledProcessError

from benchmarks.harness.benchmark import Benchmark, Run
from benchmarks.harness.findings import markdown
from benchmarks.harness.measure import empty_cache, in_fresh_process, one_thread, own_kernels
from benchmarks.harness.stamp import stamp
from occam.wording import listed

SECONDS_TO_STOP = 3  # for a second Ctrl-C


def run_all(
    benchmarks: Sequence[Benchmark], data: Path, quick: bool, publish: Callable[[str, str], None]
) -> list[str]:
    """The names of those that gave no figures. Those of a quick run are only printed."""
    ready, finished = _ready(benchmarks, data), []
    with empty_cache():  # shared, but a benchmark that must start cold takes another
        for number, benchmark in enumerate(ready, start=1):
            _say(f"[{number}/{len(ready)}] {benchmark.name}: {benchmark.title}")
            if (block := _attempt(benchmark, data, quick)) is None:
                continue
            print(f"{block}\n", flush=True)
            if not quick:
                publish(benchmark.name, block)
            finished.append(benchmark)
    return [each.name for each in benchmarks if each not in finished]


def _ready(benchmarks: Sequence[Benchmark], data: Path) -> list[Benchmark]:
    needs = dict.fromkeys(need for each in benchmarks for need in each.needs)
    missing = {need: complaint for need in needs if (complaint := need.complaint(data))}
    for need, complaint in missing.items():
        skipped = [each.name for each in benchmarks if need in each.needs]
        _say(f"Skipping {listed(skipped)}: {complaint}")
    return [each for each in benchmarks if missing.keys().isdisjoint(each.needs)]


def _attempt(benchmark: Benchmark, data: Path, quick: bool) -> str | None:
    source = stamp(benchmark)
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            own_kernels(),
            one_thread() if benchmark.one_thread else nullcontext(),
        ):
            done = in_fresh_process(benchmark.findings, Run(data, Path(scratch), quick))
    except CalledProcessError as error:
        _say(f"{benchmark.name} failed with exit code {error.returncode}.")
        return None
    except KeyboardInterrupt:
        _say(f"{benchmark.name} was interrupted. Press Ctrl-C again to leave out the rest too.")
        time.sleep(SECONDS_TO_STOP)
        return None
    _say(f"{benchmark.name} took {done.seconds:,.0f} s.\n")
    return f"{markdown(done.output)}\n\n{source}"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
