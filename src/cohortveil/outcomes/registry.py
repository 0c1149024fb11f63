"""The kinds of outcome, by the `type` of an `[outcome]` table."""

from typing import Annotated, Any

import pydantic

from cohortveil.errors import suggestion
from cohortveil.outcomes.binary import Binary, BinaryHead
from cohortveil.outcomes.classes import Classes, ClassesHead
from cohortveil.outcomes.head import Head
from cohortveil.outcomes.number import Number, NumberHead
from cohortveil.outcomes.survival import Survival, SurvivalHead
from cohortveil.outcomes.task import Task

KINDS: dict[str, tuple[type[Task], type[Head]]] = {
    "binary": (Binary, BinaryHead),
    "classes": (Classes, ClassesHead),
    "number": (Number, NumberHead),
    "survival": (Survival, SurvivalHead),
}


def task_from(given: Any) -> Task:
    if not isinstance(given, dict):
        return Task.model_validate(given)
    if (kind := str(given.get("type", "binary"))) not in KINDS:
        raise ValueError(f"'type' is one of {', '.join(KINDS)}.{suggestion(kind, KINDS)}")
    for key in given.keys() - KINDS[kind][0].model_fields.keys():
        if others := [name for name, (task, _) in KINDS.items() if key in task.model_fields]:
            raise ValueError(f"'{key}' needs type = \"{others[0]}\".")
    return KINDS[kind][0].model_validate(given)


def _head_from(given: Any) -> Head:
    return KINDS[given["type"]][1].model_validate(given) if isinstance(given, dict) else given


AnyTask = Annotated[pydantic.SerializeAsAny[Task], pydantic.BeforeValidator(task_from)]
AnyHead = Annotated[pydantic.SerializeAsAny[Head], pydantic.BeforeValidator(_head_from)]
