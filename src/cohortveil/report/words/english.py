"""The English that `results.json` keeps beside its facts."""

from dataclasses import replace
from typing import Any

from cohortveil.findings import LIMIT_ROWS, Findings, Measure
from cohortveil.report.words.limits import choice_sentences, limit_sentence, useless_sentence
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
    return Findings(tuple(map(_worded_row, findings.measures)), tuple(verdicts))


def worded_notes(notes: dict[str, Any]) -> dict[str, Any]:
    for column in notes.get("dictionary", ()):
        column["meaning"] = meaning(column["steps"])
    if audited := notes.get("audited"):
        audited["references"] = _REFERENCES[audited["recipe"]]
    return notes


def _worded_row(row: Measure) -> Measure:
    if row.analysis in LIMIT_ROWS:
        return replace(row, details={**row.details, "summary": limit_sentence(row)})
    if row.metric == "useless":
        return replace(row, details={**row.details, "summary": useless_sentence(row.details)})
    if row.analysis == "choice":
        return replace(row, details={**row.details, **choice_sentences(row)})
    if row.method == "safe_harbor":
        return replace(row, details={**row.details, "note": HARBOR_RULES[row.details["check"]]})
    return row
