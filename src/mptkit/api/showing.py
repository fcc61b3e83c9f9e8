"""A result with all that was asked of it, for printing and for writing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mptkit.present.document import Block


@dataclass(frozen=True)
class Showing:
    result: Any
    more: Mapping[str, Any]  # further results, by their keys in JSON
    requests: Mapping[str, Any]
    command: str | None = None  # that made it, if one did

    @cached_property
    def record(self) -> dict[str, Any]:
        return dict(self.result.to_dict(**self.requests)) | {
            key: own.to_dict() for key, own in self.more.items()
        }

    @cached_property
    def blocks(self) -> list[Block]:
        return [
            *self.result._blocks(**self.requests),
            *(b for own in self.more.values() for b in own._blocks()),
        ]
