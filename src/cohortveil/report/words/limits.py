"""Sentences about the gate's checks, and about the choice among candidates."""

from collections.abc import Mapping
from typing import Any

from cohortveil.findings import Measure
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.words.formats import counted, listed

_FACTS = {
    "k": "its smallest class holds {value:,.0f}.",
    "average_risk": "the average risk of a record is {percent:.3g}%.",
    "singled_out": "all released columns together single out {percent:.3g}% of its patients.",
    "suppression_rate": "it removes {percent:.3g}% of the records.",
    "disclosed": "it gives away a sensitive value of {value:,.0f} patients.",
    "l": "its least diverse class has {value:,.0f} different sensitive values.",
    "t": "its most unusual class lies {value:.3g} from the whole table.",
    "epsilon": "it spends {value:.4g}.",
    "missing": "its figure is missing.",
    "no_guarantee": "it has no privacy guarantee.",
    "other_unit": "its epsilon protects a record, and this study protects the patient.",
    "verdict": "the {verdict} verdict is {outcome}.",
    "disproved": "an attack reaches {value:.3f}.",
    "ledger_units": "the ledger would hold both patient-level and record-level entries, whose "
    "epsilons have no common total, so {act} was refused.",
    "ledger_unbounded": "a model without differential privacy makes the ledger's total epsilon "
    "unbounded, so {act} was refused.",
    "ledger_delta_used": "the ledger's delta is used up by the categories that its entries may "
    "name, so {act} was refused. Give it a smaller delta, or keep a new ledger and add "
    "the two totals.",
    "ledger_delta_large": "the ledger's delta of {value:g} is not below one over the number "
    "protected, so {act} was refused. Keep a new ledger for this cohort.",
    "ledger_total": "it would bring the ledger's total epsilon to {value:.4g}, so {act} was "
    "refused.",
}
_TOO_SMALL = (
    "The cohort is too small for its epsilon, so the product would be useless: a noisy count "
    "gives {value:,.0f} {noun}s, and {limit:,.0f} are needed. Only that count was spent. Use fewer "
    "columns or tables, more {noun}s or a larger epsilon."
)
_RESTATED = (
    "{name} does not reach its k = {limit:g}: with {names}, its smallest class holds {size}, and "
    "suppression would remove many more records. Generalize what restates a quasi-identifier, or "
    "give it release = false."
)
_OPEN_RISKS = {
    "reidentification": "picking patients out of the table",
    "disclosure": "reading sensitive values from the table",
    "membership": "telling who was in the training set",
    "contents": "reading patients from the model's file",
    "extraction": "copying the model",
    "attribute": "inferring sensitive values",
}


_USELESS = {
    "suppressed": "It is useless: it removes {value:.0%} of the records.",
    "constant": "It is useless: it gives every record the same answer.",
    "guessing": "It is useless: its {name} of {value:.2f} is no better than guessing.",
    "unproven": "It may be useless: with so few patients, its {name} of {value:.2f} could be luck.",
    "unlike": "It is useless: in the mean column, {value:.0%} of its rows would have to change to "
    "match the source.",
    "untrained": "It is useless for prediction: a model trained on it reaches an AUROC of "
    "{value:.2f}, against {real:.2f} from real records.",
    "lost_outcome": "It is useless for studying the outcome: too few values of '{column}' stand "
    "clear of the noise. Give [outcome] its classes or range, or use fewer columns.",
    "noisy": "The table '{table}' is useless: only {value:.0%} of its total lies in named cells "
    "that stand clear of the noise. Use fewer columns, or generalize them.",
    "bounded": "The table '{table}' is misleading: the bound on a patient's cells lowers its total "
    "by {value:.0%}, which its intervals don't allow for. Raise cells_per_patient.",
    "uncovered": "The table '{table}' is misleading: the bound on a patient's cells lowers its "
    "counts, so only about {value:.0%} of its intervals hold the true one. Raise "
    "cells_per_patient.",
    "unmeasured": "It may be useless: too few patients were held back to measure it.",
}


def useless_sentence(facts: Mapping[str, Any]) -> str:
    name = SKILLS[facts.get("skill", "auroc")].name
    return _USELESS[facts["reason"]].format(name=name, **facts)


def leakage_sentence(row: Measure) -> str:
    columns = row.details["columns"]
    suspects = f"It rests on {listed(columns)}. Leave out any" if columns else "Leave out any input"
    return (
        f"{SKILLS[row.details['skill']].name} {row.value:.3f} is implausibly good for a clinical "
        f"model, so an input may give the outcome away. {suspects} that "
        "is known only after the moment of prediction."
    )


def limit_sentence(row: Measure) -> str:
    facts = dict(row.details)
    strategy = None if facts.get("levels_only") else row.strategy
    name = " with ".join(f"'{part}'" for part in (row.model, strategy) if part) or "the product"
    limit = f"limit {row.metric} = {facts['limit']:g}"
    if row.analysis == "inapplicable_limit":
        return f"The {limit} does not apply to {name}, and was not checked."
    if facts["reason"] == "too_small":
        return _TOO_SMALL.format(value=row.value, **facts)
    if facts["reason"] == "restated":
        size = counted(row.value or 0, "patient")
        return _RESTATED.format(name=name, size=size, names=listed(facts["restating"]), **facts)
    if facts["reason"] == "old_ages":
        return (
            f"Ages over 89 must be pooled, but {name} tells them apart in "
            f"{listed(facts['columns'])}. "
            'Give such a column type = "age", or release = false.'
        )
    facts |= {
        "act": "training" if row.model else "it",
        "percent": 100 * (row.value or 0),
        "outcome": facts.get("outcome", "").replace("_", " "),
    }
    fact = _FACTS[facts["reason"]].format(value=row.value, **facts)
    return f"{name[0].upper()}{name[1:]} {'meets' if facts['met'] else 'fails'} the {limit}: {fact}"


def choice_sentences(row: Measure) -> Mapping[str, Any]:
    facts = row.details
    name = f"strategy '{row.strategy}'" + (f" with model '{row.model}'" if row.model else "")
    release = f"a {facts['audience']} release"
    summary = f"The least costly way to {release} is {name}."
    if not facts["met"]:
        summary = f"Nothing in the study is fit for {release}; {name} comes closest."
    if facts["useless"]:
        start = f"Nothing better than {name} is fit for {release}." if facts["met"] else summary
        summary = f"{start} {useless_sentence(facts['useless'])}"
    risks = ", nor ".join(_OPEN_RISKS[analysis] for analysis in facts["open_risks"])
    return {"summary": summary, "caveat": risks and f"It does not rule out {risks}."}
