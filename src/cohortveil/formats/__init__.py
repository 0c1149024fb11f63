"""The schemas of what users store, apart from the types that the code works with.

Every file is checked against its schema as it is written, so a change to a working type fails
there and can't change users' files. A released schema only ever gains optional fields.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from cohortveil.errors import InputError

FORMAT = 2
Opened = TypeVar("Opened")
Json = dict[str, Any]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def stored(cls, document: Json) -> Json:
        return cls.model_validate(document).model_dump()


class StoredFile(Schema):
    format: int = FORMAT

    @staticmethod
    def from_format_1(document: Json) -> Json:
        raise NotImplementedError

    @classmethod
    def opened(cls, text: str | bytes, name: str, build: Callable[[Json], Opened]) -> Opened:
        try:
            document = json.loads(text)
            if (version := document["format"]) <= FORMAT:
                current = cls.from_format_1(document) if version == 1 else document
                stored = cls.model_validate(current)
                return build(stored.model_dump(exclude={"format"}, exclude_defaults=True))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{name} is damaged, and not readable. Restore a copy.") from error
        raise InputError(f"{name} has format {version}, which needs a newer cohortveil. Upgrade.")
