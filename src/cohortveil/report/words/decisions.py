"""Why a product may go or is held, and what would change that."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from cohortveil.findings import Measure
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.words.formats import count, counted, decimal, listed, percent
from cohortveil.report.words.limits import limit_sentence
from cohortveil.report.words.releases import harmless_values, level_name, restating_sentence
from cohortveil.report.words.verdicts import verdict_sentence

Facts = Mapping[str, Any]

AUDIENCES = {"controlled": "a named recipient under an agreement", "public": "anyone"}
PRODUCTS = {
    "table": "The de-identified table",
    "model": "The model",
    "synthetic": "The synthetic table",
    "counts": "The tables of counts",
}
_CONDITIONS = {
    ("missing", False): "A figure that the decision needs is missing.",
    ("no_quasi", False): "No column is a quasi-identifier, so nothing protects a patient from "
    'someone who knows their age, sex or dates. Give those columns role = "quasi".',
    ("controlled_k", True): "At least {size} share each combination of {columns}, and {k} are "
    "needed.",
    ("controlled_k", False): "Some combination of {columns} belongs to only {size}, and {k} are "
    "needed.",
    ("public_k", True): "At least {size} share each combination of all columns that aren't "
    "sensitive, and {k} are needed.",
    ("public_k", False): "Anyone may know any column. Some combination of the {width} that aren't "
    "sensitive belongs to only {size}, and {k} are needed.",
    ("linked", True): "At least {value} patients share any {known} linked records.",
    ("linked", False): "Records are linked, and it is not shown that {k} patients share any "
    "{known} of them.",
    ("disclosure", True): "No group of patients who look alike gives away {columns}{apart}.",
    ("disclosure", False): "The table gives away {columns} for {patients}: everyone who looks "
    "like them has the same value.",
}
_NO_QUASI_LEFT = "No quasi-identifier is released."
_ALLOWED = "The table gives away {columns} for {patients}, which the study's limit allows."


def reason_sentences(facts: Facts) -> Iterator[str]:
    unmet = [it for it in facts["conditions"] if not it["met"]]
    for condition in unmet or facts["conditions"]:
        if sentence := _reason(condition):
            yield sentence
        if condition["condition"] == "controlled_k" and condition["restating"]:
            yield restating_sentence(condition["restating"])


def _reason(facts: Facts) -> str | None:
    name, met = facts["condition"], facts["met"]
    if name == "limit":
        return limit_sentence(Measure(**facts["row"]))
    if name == "verdict":
        return verdict_sentence(facts["analysis"], facts["reason"], facts["facts"])
    template, value, columns = _CONDITIONS[name, met], facts.get("value") or 0, facts.get("columns")
    if name == "disclosure" and met and not columns:
        return None
    if name == "disclosure" and met and value:
        template = _ALLOWED
    if name == "controlled_k" and met and not columns:
        template = _NO_QUASI_LEFT
    phrases = {
        "size": counted(value, facts.get("unit") or "patient"),
        "patients": counted(value, "patient"),
        "apart": (usual := harmless_values(facts.get("harmless", {}))) and f", except {usual}",
        "columns": listed(columns or ()),
        "width": count(len(columns or ())),
    }
    return template.format(**{**facts, **phrases})


def remedy_sentence(remedy: Facts) -> str:
    """What it does, and what it costs."""
    if remedy["remedy"] == "epsilon":
        return (
            f"The guarantee of epsilon {remedy['epsilon']:g} was worked out, and lets it go. The "
            f"noise becomes about {remedy['noisier']:.1f} times as large. Set this in place of "
            "the present epsilon."
        )
    if remedy["remedy"] == "model":
        how = f" with epsilon {remedy['epsilon']:g}" if remedy["epsilon"] else ""
        area = decimal(remedy["value"])
        return f"A model{how} was tried, and may go. Its {SKILLS[remedy['skill']].name} is {area}."
    costs = [f"removes {percent(remedy['removed'])} of the records"]
    if remedy["lost_outcomes"]:
        costs[0] += (
            f" and {percent(remedy['lost_outcomes'])} of those with a {remedy['side']} outcome"
        )
    if remedy["kept_back"]:
        costs.append(f"leaves out {listed(remedy['kept_back'])}")
    costs += [
        f"gives '{name}' {level_name(it, name in remedy['banded'])}"
        for name, it in remedy["levels"].items()
    ]
    return f"A strategy with k = {remedy['k']} was tried, and may go. It {'; '.join(costs)}."


def pasteable(remedy: Facts) -> str:
    # Line breaks in a column's name would end the comment.
    sentence = "".join(it if it.isprintable() else " " for it in remedy_sentence(remedy))
    comment = textwrap.fill(sentence, 100, initial_indent="# ", subsequent_indent="# ")
    return f"{comment}\n{remedy['toml']}\n"
