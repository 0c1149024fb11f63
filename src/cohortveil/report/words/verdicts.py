"""A verdict's reason and facts as one sentence."""

from collections.abc import Callable, Mapping
from typing import Any

from cohortveil.report.words.formats import count, counted, listed
from cohortveil.report.words.releases import harmless_values

Facts = Mapping[str, Any]

_COPY = (
    "from {queries:,} {source} queries, the best copy's risks correlate {correlation:.3f} with the "
    "model's"
)
_MORE = "points more to the accuracy of a guess for its own"
_SENTENCES = {
    "reidentification": dict.fromkeys(
        ("small_class", "no_quasi_identifier", "other_columns", "nobody_singled_out"),
        "{about_k}; knowing {all} singles out {singled_out:,} of {patients:,} patients",
    ),
    "disclosure": {
        "same_value": "Knowing the quasi-identifiers gives away {names} for {told}, since everyone "
        "in their class has the same value",
        "mixed": "No class has a single value of {all_names}, harmless ones aside",
    },
    "membership": {
        "too_few": "There are too few members or non-members to attack",
        "shifted": "Members and non-members differ so much, as after a split by time or site, that "
        "an attack without the model tells them apart, so an attack on the model proves nothing",
        "past_shift": "The model reveals which of {who} it was trained on: an attack reaches "
        "{figures}. Members and non-members differ anyway, but that explains clearly less",
        "above_chance": "Among {who}, an attack tells members from others better than chance can "
        "explain, with AUROC {worst[peak]:.2f}, so a leak past the margin is not ruled out",
        "proven": "The guarantee proves that no attack can pass AUROC {bound[auroc]:.3f}, or find "
        "over {bound[tpr]:.1%} of members at 1% false alarms, and both are within the margins",
        "unproven": "The guarantee allows an attack to reach AUROC {bound[auroc]:.3f}, or to find "
        "{bound[tpr]:.1%} of members at 1% false alarms, and the margins are {margins[auroc]:.2f} "
        "and {margins[tpr]:.1%}",
        "per_record": "The guarantee is for one record, so it proves nothing of a patient with "
        'several. Leave out unit = "record" to protect patients',
        "disproved": "WARNING: an attack on synthetic rows reaches AUROC {auroc:.3f}, where the "
        "guarantee allows {bound[auroc]:.3f}. That is a fault in cohortveil, so please report it",
        "beats_bound": "WARNING: an attack beats what the model's guarantee allows, so the "
        "guarantee does not hold for these members. Among {who} it reaches {figures}, against "
        "bounds of {bound[auroc]:.3f} and {bound[tpr]:.1%}",
        "stored_rows": "The model's file holds {stored_rows:,} of its members' rows, so whoever "
        "has it can read who was in it",
        "false_alarm": "The attacks raised a false alarm on random membership",
        "past_margin": "The model reveals which of {who} it was trained on: an attack reaches "
        "{figures}, where guessing gives 0.50 and 1%{overall}",
        "control_missed": "With {whole[patients]:,} patients, the attacks did not catch even a "
        "model that memorizes its records, so their failure here proves nothing",
        "wide_bounds": "With {whole[patients]:,} patients, a leak can be neither shown nor ruled "
        "out: {doubt}",
        "within_margins": "No leak beyond the margins was detected in its answers: an attack "
        "reaches {figures} among {most_exposed}{who}{too_small}",
    },
    "contents": {
        "stored_rows": "The model holds {found}",
        "rare_categories": "The model holds {found}",
        "small_leaves": "The model holds {found}",
        "unread": "Part of the model could not be searched, and may hold its members' rows",
        "proven": "The guarantee covers everything that the model holds, and a search of it found "
        "no member's row and no group of fewer than 11 patients",
        "nothing_found": "A search of the model found no member's row, and no category, encoding "
        "or leaf of fewer than 11 patients",
        "queries_only": "The model was audited by queries only: what it stores could not be "
        "searched, and may include its members' rows",
    },
    "extraction": {
        "too_few": "Too few patients were held back to copy the model and then test the copy",
        "constant": "The model or its copy gave all records one risk, so they can't be compared",
        "past_margin": "The model can be copied: " + _COPY + "{sooner}",
        "wide_bounds": "Copying can be neither shown nor ruled out: " + _COPY
        + ", too near {margin:g} to tell",
        "few_asked": "The records of {patients:,} patients are too few to rule out a copy: "
        + _COPY,
        "control_missed": "These queries could not copy even a simple control model: " + _COPY,
        "as_useful": "Copying is not ruled out: " + _COPY + ", below {margin:g}",
        "within_margin": "No close copy was made, though more queries might make one: " + _COPY
        + ", below {margin:g}",
    },
    "attribute": {
        "proven": "The guarantee proves that the model adds at most {points:.1f} " + _MORE
        + " patients than for others",
        "not_attacked": "Sensitive values were not attacked: that takes a model that can be "
        "queried, and enough patients with each of two values",
        "past_margin": "The model gives away '{column}': it adds {points:.0f} " + _MORE
        + " patients{whom} than for others",
        "wide_bounds": "For {names}, these patients can neither show nor rule out that the model "
        "adds {points:g} " + _MORE + " than for others",
        "within_margin": "No leak of sensitive values was found: the model adds at most "
        "{points:.1f} " + _MORE + " patients than for others, and the attack caught a leaky "
        "control",
    },
}  # fmt: skip
_DOUBTS = {
    "sides_differ": "Members and non-members differ so much that they can be told apart without "
    "the model, so a difference between them may not be the model's doing.",
    "undeclared_inputs": "The attack found nothing, but it could not use {inputs:,} of the model's "
    "inputs, which are not listed under [columns].",
    "no_skill": "The attack found nothing, but these risks don't predict the outcome even for "
    "members: check the outcome's positive value, and the model's columns and their order.",
}


def verdict_sentence(analysis: str, reason: str, facts: Facts) -> str:
    if reason in _DOUBTS:
        return _DOUBTS[reason].format(**facts)
    phrases = _PHRASES[analysis](facts) if facts else {}
    sentence = _SENTENCES[analysis][reason].format(**facts, **phrases)
    return f"{sentence}{phrases.get('aside', '')}."


def _reidentification(facts: Facts) -> Facts:
    *others, last = facts["quasi"] or [""]
    names = f"{', '.join(others)} and {last}" if others else last
    about_k = "At least {smallest_class:,} patients share each value of {names}"
    if facts["alone_in_class"]:
        about_k = "Knowing {names} singles out {alone_in_class:,} of {patients:,} patients"
    if facts["by_history"]:
        about_k += ", and their linked histories single out {by_history:,}"
    if not facts["quasi"]:
        about_k = "No column is declared a quasi-identifier, so k covers nothing"
    everything = f"all {facts['columns']} columns" if facts["columns"] > 1 else "the only column"
    return {"about_k": about_k.format(**facts, names=names), "all": everything}


def _disclosure(facts: Facts) -> Facts:
    usual = harmless_values(facts["harmless"])
    return {
        "names": listed(facts["columns"]),
        "all_names": listed(facts["checked"]),
        "told": counted(facts["patients"], "patient"),
        "aside": usual and f". Taken as harmless: {usual}",
    }


def _membership(facts: Facts) -> Facts:
    if "whole" not in facts:
        return {}
    whole, worst, margins = facts["whole"], facts["worst"], facts["margins"]
    doubt = "the share of members found at 1% false alarms is not measurable"
    if (auroc := whole["auroc"]["high"] or 1) >= margins["auroc"]:
        doubt = f"an attack's AUROC may be as high as {auroc:.2f}"
        doubt += f", against a margin of {margins['auroc']:.2f}"
    elif (tpr := whole["tpr"]["high"]) is not None:
        doubt = f"an attack may find up to {tpr:.1%} of members at 1% false alarms"
        doubt += f", against a margin of {margins['tpr']:.1%}"
    too_small = "; {unjudged:,} of {groups:,} groups are too small to judge".format(**facts)
    asides = {
        "surrogate": "; the reference models are surrogates, and the model's own recipe may "
        "show more",
        "released_only": ". That is for the released table. `train` skips the steps that look at "
        "other patients, so the model that it saves has this guarantee for the source",
        "queries_only": "; this is by queries only, and the model's file may show more",
    }
    return {
        "who": _who(worst),
        "figures": _figures(worst),
        "overall": f"; among {_who(whole)} it reaches {_figures(whole)}" if worst["group"] else "",
        "doubt": doubt,
        "most_exposed": "the most exposed group, " if worst["group"] else "",
        "too_small": too_small if facts["unjudged"] else "",
        "aside": "".join(text for key, text in asides.items() if facts.get(key)),
    }


def _who(found: Facts) -> str:
    if not found["group"]:
        return f"all {found['patients']:,} patients"
    column, value, outcome = found["group"]
    records = "one record" if value == "1" else f"{value} records"
    trait = {"outcome": f"a {value} outcome", "records": records}.get(column, f"{column} = {value}")
    return f"the {found['patients']:,} patients with {trait}" + (
        f" and a {outcome} outcome" if outcome else ""
    )


def _figures(found: Facts) -> str:
    """Where a fold is too small to give a value, the lower bound takes its place."""
    area, rate = found["auroc"], found["tpr"]
    text = f"AUROC {(area['low'] if area['value'] is None else area['value']) or 0:.2f}"
    if found["reversed"] and (area["low"] or 0) > 0.5:
        text += " with its sign reversed"
    if rate["value"] is not None:
        text += f" and finds {rate['value']:.1%} of members at 1% false alarms"
    elif (rate["low"] or 0) > 0.01:
        text += f" and finds at least {rate['low']:.1%} of members at 1% false alarms"
    return text


def _contents(facts: Facts) -> Facts:
    columns = ", ".join(f"'{name}'" for name in facts["columns"])
    found = {
        "stored_rows": f"{counted(facts['stored_rows'], 'row')} of its members' records",
        "rare_categories": f"{count(facts['rare_categories'])} "
        f"{'category' if facts['rare_categories'] == 1 else 'categories'} of fewer than 11 patients"
        + (f" (in {columns})" if columns else ""),
        "small_leaves": f"{count(facts['small_leaves'])} "
        f"{'leaf' if facts['small_leaves'] == 1 else 'leaves'} of fewer than 11 patients",
    }
    return {"found": ", and ".join(text for key, text in found.items() if facts[key])}


def _extraction(facts: Facts) -> Facts:
    is_sooner = facts["fewest"] < 0.9 * facts["queries"]
    worth = "it predicts with an AUROC of {copy_auroc:.3f}, against the model's {model_auroc:.3f}"
    worth = f"; {'yet ' if facts.get('as_useful') else ''}{worth}" if "as_useful" in facts else ""
    sooner = f", and {facts['fewest']:,} queries reach 0.95" if is_sooner else ""
    return {"sooner": sooner, "aside": worth.format(**facts)}


def _attribute(facts: Facts) -> Facts:
    return {
        "points": 100 * (facts.get("gain") or facts.get("margin", 0)),
        "whom": ""
        if (group := facts.get("group", "all")) == "all"
        else f" with a {group.partition('=')[2]} outcome",
        "names": ", ".join(f"'{name}'" for name in facts.get("columns", ())),
    }


_PHRASES: dict[str, Callable[[Facts], Facts]] = {
    "reidentification": _reidentification,
    "disclosure": _disclosure,
    "membership": _membership,
    "contents": _contents,
    "extraction": _extraction,
    "attribute": _attribute,
}
