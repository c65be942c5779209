"""The spec of `probe rank`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from occam.errors import InputError
from occam.jobs.spec import Flag, Repeated, Seed, Spec, Text, flag_name
from probing.architectures import Architecture

BUILTIN = "builtin:en-v1"
Scale = Literal["global", "per-dimension", "none"]
_CORPUS_FIELDS = ("model", "property", "data", "split", "one_per_type", "layers", "pooling")


def _as_layer_text(value: object) -> object:
    if isinstance(value, list | tuple | range):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, int) else value


class RankSpec(Spec):
    model: Annotated[Repeated, Flag("M")] = []
    """A hub id, a local folder, or a short name: bert-base, mbert, distilbert, roberta-base,
    xlm-roberta-base, gpt2, t5-small, minilm. Repeatable."""
    property: Annotated[Repeated, Flag("P")] = []
    """upos (or pos), or a morphological feature such as tense or number. Repeatable."""
    data: Annotated[Text | None, Flag("D")] = None
    """A CoNLL-U file or a treebank folder. Default: builtin:en-v1, a synthetic English corpus."""
    split: str | None = None
    """train, dev, test or all. Default: train where there is one, else all that was given."""
    representations: Annotated[Text | None, Flag("F.npz")] = None
    """Instead of model and data: an array `labels`, and an N x d array for each representation."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """What the labels of --representations are; auto takes whole numbers as classes."""
    layers: Annotated[str, BeforeValidator(_as_layer_text), Flag("LIST")] = "all"
    """all, last, or numbers such as 0,4,8 or 8-12. Layer 0 is the embeddings."""
    probe: Repeated = []
    """linear, mlp (100 tanh units), or sizes such as mlp:50. Repeatable; runs on every layer
    chosen. Default: linear on every layer, and mlp on the three that a quick screen picks."""
    max_examples: Annotated[int, Field(ge=0)] = 5000
    """Sample at most this many examples; 0 for all."""
    sample_seed: Seed = 0
    """Picks that sample. --seed picks everything else."""
    min_class_count: Annotated[int, Field(ge=1)] = 20
    """Leave out classes with fewer examples."""
    one_per_type: bool = False
    """Keep one example of each lower-cased form, so that knowing the word does not help."""
    pooling: Literal["mean", "first", "last"] = "mean"
    """How subwords become a word."""
    scale: Scale = "global"
    """How a representation is normalised."""
    prior_precision: Annotated[float, Field(ge=1e-12, le=1e12)] | None = None
    """Fix the precision of the weights' prior instead of optimising it."""
    prior_structure: Literal["scalar", "layer"] = "scalar"
    """One precision for a probe, or one for each of its layers."""
    curvature: Literal["auto", "exact", "lanczos", "kron", "diag"] = "auto"
    """auto is the cheaper of exact and lanczos; kron and diag can change the ranking."""
    restarts: Annotated[int, Field(ge=1, le=100)] = 3
    """Train the leading MLP from this many seeds, and report the median run."""

    @model_validator(mode="before")
    @classmethod
    def _default_data(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("data") is fields.get("representations") is None:
            return fields | {"data": BUILTIN}
        return fields

    @field_validator("layers")
    @classmethod
    def _layer_syntax(cls, text: str) -> str:
        text = text.replace(" ", "").lower()
        if text != "all" and not all(map(_is_layer_range, text.split(","))):
            raise ValueError(f"cannot read {text!r}. Use all, last, or numbers: 0,4,8 or 8-12.")
        return text

    @field_validator("probe")
    @classmethod
    def _known_probes(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(Architecture.parse(name).name for name in names))

    @field_validator("model")
    @classmethod
    def _distinct(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.representations is not None:
            for name in _CORPUS_FIELDS:
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(
                        f"{flag_name(name)} does not go with --representations, whose file holds "
                        "the vectors and the labels. Leave one of them out."
                    )
        elif self.task == "regression":
            raise ValueError("--task regression needs numeric labels, from --representations.")
        elif not self.model:
            raise ValueError(
                "Name an encoder, as in --model bert-base, or give arrays with --representations."
            )
        elif not self.property:
            raise ValueError(
                "Name a property, as in --property tense. `probe properties` lists them."
            )
        return self

    def layers_of(self, model: str, depth: int) -> list[int]:
        """The layers chosen, for an encoder whose last is `depth`."""
        chosen: set[int] = set()
        for part in self.layers.replace("all", "0-last").replace("last", str(depth)).split(","):
            ends = [int(end) for end in part.split("-")]
            if max(ends) > depth:
                raise InputError(
                    f"--layers {self.layers}: {model} has layers 0 to {depth}. "
                    f"The nearest is {depth}, or `last`."
                )
            chosen.update(range(min(ends), max(ends) + 1))
        return sorted(chosen)


def _is_layer_range(text: str) -> bool:
    return re.fullmatch(r"([0-9]{1,6}|last)(-([0-9]{1,6}|last))?", text) is not None
