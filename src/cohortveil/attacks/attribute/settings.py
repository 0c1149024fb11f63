"""The keys of `[risk]` that concern attribute inference."""

from typing import Annotated

from pydantic import Field

from cohortveil.settings import Settings


class AttributeSettings(Settings):
    attribute_records: Annotated[int, Field(ge=50)] = 1000
    """The most members' records, and non-members', to attack for each value and outcome."""
