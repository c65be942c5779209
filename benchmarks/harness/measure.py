"""Time and peak memory: of a call, of a call in a fresh process, and of a whole command."""

import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Generic, TypeVar
from unittest.mock import patch

from occam import progress

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[2]
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)
_LAUNCHER = Path(__file__).with_name("launcher.py")
_CALL = f"import sys; from {__name__} import _answer; _answer(sys.argv[1])"


@dataclass(frozen=True)
class Measured(Generic[T]):
    output: T
    seconds: float
    """Of the whole process, start-up included."""
    peak_gib: float
    """Resident memory, of the process or of its largest child."""


def timed(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def cpu_timed(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def whole_command(*command: object) -> Measured[str]:
    """Its output is what it wrote to stdout. Failure raises `CalledProcessError`."""
    words = [str(each) for each in command]
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    with tempfile.TemporaryDirectory() as folder:
        cost, output = Path(folder, "cost"), Path(folder, "output")
        with output.open("w") as stream:
            status = subprocess.call(
                [sys.executable, "-I", "-S", _LAUNCHER, cost, *words],
                stdout=stream,
                env=os.environ | {"PYTHONPATH": path},
            )
        if status:
            raise subprocess.CalledProcessError(status, words)
        seconds, peak = map(float, cost.read_text().split())
        return Measured(output.read_text(encoding="utf-8"), seconds, peak / 2**30)


def program(name: str = "occam") -> Path:
    """As it is installed for a user."""
    return Path(sysconfig.get_path("scripts"), name)


def in_fresh_process(work: Callable[..., T], *arguments: object) -> Measured[T]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call")
        file.write_bytes(pickle.dumps((work, arguments)))
        process = whole_command(sys.executable, "-c", _CALL, file)
        return replace(process, output=pickle.loads(file.read_bytes()))


def _answer(file: str) -> None:
    work, arguments = pickle.loads(Path(file).read_bytes())
    Path(file).write_bytes(pickle.dumps(work(*arguments)))


@contextmanager
def stage_seconds() -> Iterator[Counter[str]]:
    """Of the stages that Occam reports meanwhile, by the first word of their labels."""
    seconds: Counter[str] = Counter()

    @contextmanager
    def stage(label: str, total: float | None) -> Iterator[progress.Advance]:
        start = time.perf_counter()
        yield lambda amount: None
        seconds[label.split()[0]] += time.perf_counter() - start

    with progress.reporting(stage):
        yield seconds


@contextmanager
def empty_cache() -> Iterator[None]:
    """For this process and for those that it starts."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, OCCAM_CACHE_DIR=folder):
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """For the processes that are started meanwhile."""
    with patch.dict(os.environ, ONE_THREAD):
        yield


@contextmanager
def own_kernels() -> Iterator[None]:
    """For the processes that are started meanwhile: OpenBLAS uses all that the processor has.

    Naming an older processor can halve NumPy's rate, and would weaken the peers more than Occam.
    """
    with patch.dict(os.environ):
        os.environ.pop("OPENBLAS_CORETYPE", None)
        yield


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def worker_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(cores(), get_context("spawn"))
