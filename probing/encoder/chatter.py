"""Keeping the libraries' logs, bars and paragraphs off the terminal."""

import logging
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_CAUSE_CHARACTERS = 200


def first_line(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return textwrap.shorten(line, _CAUSE_CHARACTERS, placeholder=" ...").rstrip(".")


@contextmanager
def muted_logger(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """What matters in its warnings, such as missing weights, we check and report ourselves."""
    from transformers.utils import logging as settings

    def no_bar(factory: Any, args: Any, kwargs: Any) -> Any:
        return factory(*args, **{**kwargs, "disable": True})

    previous = settings.set_tqdm_hook(no_bar)
    try:
        with muted_logger(settings.get_logger()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        settings.set_tqdm_hook(previous)
