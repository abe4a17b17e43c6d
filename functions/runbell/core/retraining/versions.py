"""Versions of a model, and what Runbell writes on those that it registers."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import Field

from runbell.core.model import Model


class NewVersion(NamedTuple):
    serving_image: str
    artifact: str
    labels: Mapping[str, str]
    description: str


class ModelVersion(Model):
    name: str
    """The model's resource name, with no version in it."""
    version: str
    labels: dict[str, str] = Field(default_factory=dict, exclude=True)

    @property
    def resource(self) -> str:
        return f"{self.name}@{self.version}"
