"""Published models. Each function builds a `Model`; its name, with hyphens, works wherever a file does."""

from collections.abc import Callable

from mptkit.catalog.prospective import prospective_memory
from mptkit.model.model import Model

__all__ = ["MODELS", "prospective_memory"]

MODELS: dict[str, Callable[[], Model]] = {"prospective-memory": prospective_memory}
