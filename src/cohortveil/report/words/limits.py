"""Sentences about the gate's checks, and about the choice among candidates."""

from collections.abc import Mapping
from typing import Any

from cohortveil.findings import Measure

_FACTS = {
    "k": "its smallest class holds {value:,.0f}.",
    "average_risk": "the average risk of a record is {percent:.3g}%.",
    "singled_out": "all released columns together single out {percent:.3g}% of its patients.",
    "suppression_rate": "it removes {percent:.3g}% of the records.",
    "epsilon": "it spends {value:.4g}.",
    "missing": "its figure is missing.",
    "no_guarantee": "it has no privacy guarantee.",
    "other_unit": "its epsilon protects a record, and this study protects the patient.",
    "verdict": "the {verdict} verdict is {outcome}.",
    "ledger_units": "the ledger would hold both patient-level and record-level models, whose "
    "epsilons have no common total, so training was refused.",
    "ledger_unbounded": "a model without differential privacy makes the ledger's total epsilon "
    "unbounded, so training was refused.",
    "ledger_total": "it would bring the ledger's total epsilon to {value:.4g}, so training was "
    "refused.",
}
_MORE_PATIENTS = "if the verdict is undetermined, use more patients or more runs"
_REMEDIES = {
    "k": 'Give a strategy a larger k, and search = "global" to find levels that reach it.',
    "average_risk": "Generalize further or raise k.",
    "singled_out": "Release fewer columns, or declare more of them as quasi-identifiers.",
    "suppression_rate": 'Generalize further, or use search = "local", so that fewer records go.',
    "epsilon": "Add a model whose epsilon is within the limit.",
    "membership_auroc": f"Train with a smaller epsilon; {_MORE_PATIENTS}.",
    "membership_tpr": f"Train with a smaller epsilon; {_MORE_PATIENTS}.",
    "extraction_correlation": "Restrict who may query the model; no epsilon prevents copying.",
    "attribute_gain": "Train with a smaller epsilon, or without the sensitive column.",
}
_OPEN_RISKS = {
    "reidentification": "picking patients out of the table",
    "membership": "telling who was in the training set",
    "extraction": "copying the model",
    "attribute": "inferring sensitive values",
}


def limit_sentence(row: Measure) -> str:
    facts = dict(row.details)
    name = " with ".join(f"'{part}'" for part in (row.model, row.strategy) if part)
    limit = f"limit {row.metric} = {facts['limit']:g}"
    if row.analysis == "inapplicable_limit":
        return f"The {limit} does not apply to {name}, and was not checked."
    facts |= {
        "percent": 100 * (row.value or 0),
        "outcome": facts.get("outcome", "").replace("_", " "),
    }
    fact = _FACTS[facts["reason"]].format(value=row.value, **facts)
    return f"{name} {'meets' if facts['met'] else 'fails'} the {limit}: {fact}"


def choice_sentences(row: Measure) -> Mapping[str, Any]:
    facts, unmet = row.details, [Measure(**check) for check in row.details["checks"]]
    name = f"strategy '{row.strategy}'" + (f" with model '{row.model}'" if row.model else "")
    bar = "the study's limits"
    if facts["limits_assumed"]:
        bar = f"the usual bar (k = 5{' and no membership leak' if row.model else ''})"
    closest = f"Nothing tried meets {bar}; {name} comes closest."
    risks = ", nor ".join(_OPEN_RISKS[analysis] for analysis in facts["open_risks"])
    return {
        "summary": closest if unmet else f"The least costly way to meet {bar} is {name}.",
        "caveat": risks and f"It does not rule out {risks}.",
        "unmet": list(map(limit_sentence, unmet)),
        "advice": list(dict.fromkeys(_REMEDIES[check.metric] for check in unmet)),
    }
