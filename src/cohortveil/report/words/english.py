"""The English that `results.json` keeps beside its facts."""

from dataclasses import replace
from typing import Any

from cohortveil.findings import LIMIT_ROWS, Decision, Findings, Measure
from cohortveil.report.words.decisions import pasteable, reason_sentences, remedy_sentence
from cohortveil.report.words.limits import (
    choice_sentences,
    leakage_sentence,
    limit_sentence,
    useless_sentence,
)
from cohortveil.report.words.releases import HARBOR_RULES, meaning
from cohortveil.report.words.verdicts import verdict_sentence

_REFERENCES = {
    "own": "The reference models were trained by the model's own recipe.",
    "guessed": "The model does not record how it was trained, so the reference models are "
    "surrogates: XGBoost with its number of trees, depth and learning rate, and otherwise the "
    "defaults.",
    "none": "The model's recipe could not be refitted, so the reference models are surrogates: "
    "gradient boosting on the study's columns. An attacker who knows the recipe may find more.",
}


def worded(findings: Findings) -> Findings:
    verdicts = (
        replace(it, summary=verdict_sentence(it.analysis, str(it.reason), it.facts))
        for it in findings.verdicts
    )
    decisions = tuple(
        replace(
            it,
            reasons=tuple(dict.fromkeys(reason_sentences(it.facts))),
            remedies=tuple(map(pasteable, it.facts["remedies"])),
        )
        for it in findings.decisions
    )
    rows = tuple(_worded_row(row, decisions) for row in findings.measures)
    return Findings(rows, tuple(verdicts), decisions)


def worded_notes(notes: dict[str, Any]) -> dict[str, Any]:
    for column in notes.get("dictionary", ()):
        column["meaning"] = meaning(column["steps"])
    if audited := notes.get("audited"):
        audited["references"] = _REFERENCES[audited["recipe"]]
    return notes


def _worded_row(row: Measure, decisions: tuple[Decision, ...]) -> Measure:
    if row.analysis in LIMIT_ROWS:
        return replace(row, details={**row.details, "summary": limit_sentence(row)})
    if row.metric == "useless":
        return replace(row, details={**row.details, "summary": useless_sentence(row.details)})
    if row.metric == "unfit":
        summary = useless_sentence({**row.details, "value": row.value})
        return replace(row, details={**row.details, "summary": summary})
    if row.metric == "implausible_skill":
        return replace(row, details={**row.details, "summary": leakage_sentence(row)})
    if row.analysis == "choice":
        advice = [
            remedy_sentence(remedy)
            for it in decisions
            if (it.strategy, it.audience) == (row.strategy, row.details["audience"])
            and it.model in (row.model, None)
            for remedy in it.facts["remedies"]
        ]
        return replace(row, details={**row.details, **choice_sentences(row), "advice": advice})
    if row.method == "safe_harbor":
        return replace(row, details={**row.details, "note": HARBOR_RULES[row.details["check"]]})
    return row
