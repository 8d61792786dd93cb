"""What the tables of a pipeline file have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edgekit_runtime import EdgekitError
from edgekit_targets.board import describe

Width = Annotated[int, Field(ge=1, le=2048)]


def off_by_default(default: Any, **limits: Any) -> Any:
    """A field that dumps leave out unless it is used, so that it changes no other pipeline's manifest or recipe."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class TrainedTable(Table):
    """The table of a stage whose weights carry the settings that they were trained with."""

    noun: ClassVar[str]  # for messages
    weights: Path | None = None

    def stored(self) -> dict[str, Any]:
        """As a weight file and a manifest hold it."""
        return self.model_dump(mode="json", exclude={"weights"})

    def over(self, stored: Mapping[str, Any]) -> Self:
        """The settings that a weight file holds, but for those that the user has set."""
        try:
            return self.model_validate(merged(stored, self.model_dump(exclude_unset=True)))
        except ValidationError as error:
            raise EdgekitError(f"the settings in the {self.noun} weights: {describe(error)}") from None


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
