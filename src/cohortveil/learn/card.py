"""All that travels with a model. It is made from the model alone, so epsilon covers it."""

from typing import Any

from cohortveil.data.coding import source_columns
from cohortveil.learn.explanation import effects
from cohortveil.learn.features.layout import QuantileTransform
from cohortveil.learn.model import Model
from cohortveil.privacy.tradeoff import tradeoff


def model_card(model: Model) -> dict[str, Any]:
    guarantee = model.guarantee
    curve = guarantee and tradeoff(guarantee.mechanisms)
    return {
        "kind": model.recipe.kind,
        "outcome": model.head.model_dump(mode="json"),
        "prints": list(model.head.names),
        "needs": _needs(model),
        "missing": list(model.spelling.missing),
        "importance": dict(model.importance or {}),
        "effects": effects(model),
        "guarantee": guarantee
        and curve
        and guarantee.model_dump(mode="json", include={"epsilon", "delta", "unit", "excludes"})
        | {"auroc": curve.auroc, "tpr": float(curve.tpr(0.01))},
    }


def _needs(model: Model) -> list[dict[str, Any]]:
    """One entry for each column that `predict` reads, which an age or a code may add to."""
    needs: dict[str, dict[str, Any]] = {}
    for name, read in model.inputs.items():
        column, parts = read.column, [it for it in model.layout.parts if it.column == name]
        entry = column.model_dump(
            mode="json", include={"type", "unit", "separator", "decimal", "date_order", "missing"}
        )
        if column.type == "category" and read.level is None:
            known = (
                key for it in parts if not isinstance(it, QuantileTransform) for key in it.keys
            )
            entry["values"] = [key for key in known if key is not None]
        for source in source_columns({name: column}):
            if source == name:
                needs[name] = {"column": name, **entry}
            else:
                kind = "date" if source in column.dates else "version" if column.version else "unit"
                dated = {"date_order": column.date_order} if kind == "date" else {}
                needs.setdefault(source, {"column": source, "type": kind, "for": name, **dated})
    return list(needs.values())
