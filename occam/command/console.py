"""The two streams: results go to stdout; progress, notes and errors go to stderr."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console

from occam.errors import InputError, OccamError
from occam.progress import Advance
from occam.report.terminal import plain
from occam.result import Note

EXIT_FAILURE, EXIT_MISTAKE, EXIT_INTERRUPTED = 1, 2, 130


def stdout() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a narrow encoding must not cost the answer
    return Console(highlight=False)


class _Remarks(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads the remarks any more, which is no reason to stop the work."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def stderr() -> Console:
    return _Remarks(stderr=True, highlight=False)


def show_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        stderr().print(plain("", "").append("Note: ", "yellow").append(plain(note.message)))


@contextmanager
def clean_errors() -> Iterator[None]:
    """Turn the failures that a user can act on into one line and an exit code."""
    try:
        yield
    except KeyboardInterrupt:
        stderr().print("Interrupted.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    except BrokenPipeError:  # the reader of stdout left early, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(EXIT_FAILURE) from None
    except (OccamError, OSError) as error:
        line = plain("").append("Error: ", "bold red").append(plain(str(error)))
        stderr().print(line, soft_wrap=True)
        raise typer.Exit(EXIT_MISTAKE if isinstance(error, InputError) else EXIT_FAILURE) from None


class ProgressBars:
    """A progress reporter: bars with the time left on a terminal, a line a stage elsewhere."""

    def __init__(self) -> None:
        from rich import progress

        self._console = stderr()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=600,  # one step of a fit can take minutes
        )

    @contextmanager
    def __call__(self, label: str, total: float | None) -> Iterator[Advance]:
        if not self._console.is_terminal:
            self._console.print(plain(f"{label} ..."), soft_wrap=True)
            yield lambda amount: None
            return
        task = self._bars.add_task(plain(label).plain, total=total)
        self._bars.advance(task, 0)  # the time left is estimated from two samples or more
        self._bars.start()
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()
