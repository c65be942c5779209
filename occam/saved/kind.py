"""A kind of saved model: all that `occam predict` needs to know about one."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from occam.saved.folder import Stored
    from occam.saved.predictions import Predictions


class Model(Protocol):
    def predict(self, data: Any, **options: Any) -> "Predictions":
        """`options` are the flags of `occam predict` that say how to read `data`."""
        ...


@dataclass(frozen=True)
class ModelKind:
    name: str
    """That of the job kind which saves it."""
    restorer: str
    """A function from a `Stored` to a `Model`, as `module:function`: `--help` imports none."""

    def restore(self, stored: "Stored") -> Model:
        return cast("Model", resolve_name(self.restorer)(stored))
