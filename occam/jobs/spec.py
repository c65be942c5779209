"""The base of every job's spec. Flags, files and Python calls all build one of these."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from occam.errors import InputError, suggest


@dataclass(frozen=True)
class Flag:
    """How a field looks on the command line, where its name and type do not say enough."""

    metavar: str | None = None
    positional: bool = False


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


Text = Annotated[str, BeforeValidator(_as_text)]
"""A string, or a path given as one."""
Repeated = Annotated[list[Text], BeforeValidator(_as_list)]
"""A repeatable flag. One value stands for a list of one."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Spec(BaseModel):
    """A field's name is its flag, and its docstring is the flag's help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    seed: Seed = 0
    """Seeds every random choice."""
    device: Annotated[str, Flag("DEVICE")] = "auto"
    """auto, cpu, cuda, cuda:N or mps."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
            raise ValueError(f"{name!r} is not a device. Use auto, cpu, cuda, cuda:N or mps.")
        return name

    @classmethod
    def build(cls, fields: Mapping[str, Any]) -> Self:
        """Validate `fields`, and put the first mistake in the user's terms."""
        for name in fields:
            if name not in cls.model_fields:
                raise InputError(f"Unknown option {name!r}. {suggest(name, cls.model_fields)}")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            place = f"{flag_name(str(first['loc'][0]))}: " if first["loc"] else ""
            if first["type"] == "value_error":
                raise InputError(f"{place}{first['ctx']['error']}") from None
            given = "" if first["type"] == "missing" else f", not {first['input']!r}"
            raise InputError(f"{place}{first['msg']}{given}.") from None


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")
