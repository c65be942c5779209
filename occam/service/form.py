"""The page's form, described from the specs: the page itself knows no kind and no option by name.

A new field of a spec needs nothing here. It gets a control that suits its type, its docstring as
help, and a place in the folded group under which `--help` lists it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from occam.jobs.kind import JobKind
from occam.jobs.preview import READING_FIELDS
from occam.jobs.spec import Flag, Names, Spec, bare_type, heading_of, is_main_data, names_role
from occam.ranking.criteria.options import CriteriaSpec

_QUESTION = ("target", "property", "exclude", "model", "shape")
"""The options that say what a job asks. They are never folded away."""
_BESIDE_PREVIEW = ("header", "sep", "sheet")
_COMMON, _OUTPUTS = "Common options", "Extra files"
_TITLES = {
    "select.model": "Compare models",
    "select.prune": "Prune a network",
    "select.invariance": "Learn invariances",
    "probe.rank": "Probe encoders",
    "probe.extract": "Extract vectors",
    "probe.neurons": "Rank neurons",
}
_LABELS = {
    "header": "First row",
    "sep": "Separator",
    "exclude": "Columns to leave out",
    "keep": "Columns to keep",
    "shape": "Image shape",
    "also": "Further criteria",
}
_ACRONYMS = re.compile(r"^(Clml|Fdr|Pac)\b")
_JOINED = ("order_by",)
"""Options that take several columns as one text, with commas between them."""
_HELP = {"exclude": "Pick any that should play no part, such as those known only afterwards."}
_YES_AND_NO = {"header": ("Column names", "No header")}
_FOR_THE_COMMAND_LINE = re.compile(r" ?Repeatable(\.|, or separate.*?\.)|; --out .*?(?=\. )")
_OUTPUT_HELP = " Give a plain name. It appears among the job's files."


@dataclass(frozen=True)
class FormField:
    """An option, as the page shows it."""

    name: str
    key: str
    """Equal for the fields of several kinds that mean the same, which keep one value."""
    label: str
    help: str
    place: str
    """`data`, `reading`, `question`, or the heading of a folded group."""
    type: Literal["boolean", "number", "text", "column", "encoder", "files"]
    many: bool
    is_joined: bool
    """Whether its values are sent as one text."""
    default: Any
    choices: list[tuple[Any, str]]
    """The values to pick from and their labels, where the spec fixes them."""
    suffix: str | None
    """The ending of the files that a field of data is for, if it is for one format."""
    changes_reading: bool


@dataclass(frozen=True)
class Form:
    """A kind of job, and its fields in the order in which the page shows them."""

    kind: str
    title: str
    help: str
    needs_data: bool
    has_preview: bool
    fields: list[FormField]


def describe_form(kind: JobKind[Any, Any]) -> Form:
    """Return the form of a kind. Options that are not for a request, as `force`, have no field."""
    fields = [
        _field(kind, name, field)
        for name, field in kind.spec.model_fields.items()
        if names_role(field) is not Names.CHECKPOINT and not field.exclude
    ]
    first: Sequence[str] = (*_QUESTION, *_BESIDE_PREVIEW, *kind.main_flags)
    fields.sort(key=lambda each: first.index(each.name) if each.name in first else len(first))
    late = {_COMMON: -1, CriteriaSpec.heading: 1, _OUTPUTS: 2, Spec.heading: 3}
    fields.sort(key=lambda each: late.get(each.place, 0))
    title = _TITLES.get(kind.name, kind.name.replace(".", " ").capitalize())
    specified = kind.spec.model_fields.values()
    needs_data = any(names_role(each) is Names.DATA and each.is_required() for each in specified)
    return Form(kind.name, title, kind.help, needs_data, kind.preview is not None, fields)


def _field(kind: JobKind[Any, Any], name: str, field: FieldInfo) -> FormField:
    annotation, role = bare_type(field.annotation), names_role(field)
    many = get_origin(annotation) is list
    single = bare_type(get_args(annotation)[0]) if many else annotation
    metavar = next((each.metavar for each in field.metadata if isinstance(each, Flag)), None) or ""
    owner = next(each for each in kind.spec.__mro__ if name in each.__annotations__)
    help_text = _FOR_THE_COMMAND_LINE.sub("", " ".join((field.description or "").split()))
    help_text = re.sub("Repeatable[,;]", "Can be several,", help_text)
    label = _ACRONYMS.sub(lambda found: found[0].upper(), name.replace("_", " ").capitalize())
    return FormField(
        name=name,
        key=name if name in READING_FIELDS else f"{owner.__name__}.{name}",
        label=_LABELS.get(name, label),
        help=_HELP.get(name, help_text) + (_OUTPUT_HELP if role is Names.OUTPUT else ""),
        place=_place(kind, name, field),
        type=_type(single, role, metavar, many),
        many=many or name in _JOINED,
        is_joined=name in _JOINED and not many,
        default=None if field.is_required() else field.get_default(call_default_factory=True),
        choices=_choices(name, single, field),
        suffix=metavar[metavar.index(".") :] if role is Names.DATA and "." in metavar else None,
        changes_reading=name in READING_FIELDS,
    )


def _place(kind: JobKind[Any, Any], name: str, field: FieldInfo) -> str:
    role = names_role(field)
    if is_main_data(field):
        return "data"
    if name in _QUESTION or field.is_required():
        return "question"
    if name in _BESIDE_PREVIEW:
        return "reading"
    if role is Names.OUTPUT:
        return _OUTPUTS
    return _COMMON if name in kind.main_flags else heading_of(kind.spec, name)


def _type(
    single: Any, role: Names | None, metavar: str, many: bool
) -> Literal["boolean", "number", "text", "column", "encoder", "files"]:
    if role is Names.DATA and many:
        return "files"
    if role is Names.ENCODER:
        return "encoder"
    if metavar == "COLUMN":
        return "column"
    return "boolean" if single is bool else "number" if single in (int, float) else "text"


def _choices(name: str, single: Any, field: FieldInfo) -> list[tuple[Any, str]]:
    if single is bool and not isinstance(field.default, bool):
        return list(zip((True, False), _YES_AND_NO.get(name, ("Yes", "No")), strict=True))
    return [(each, str(each)) for each in get_args(single)] if get_origin(single) is Literal else []
