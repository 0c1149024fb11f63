"""Stored results as one offline page."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2

from cohortveil.report.answers import answers, scope
from cohortveil.report.card import curves, explanation_tables, guarantee_sentences, needs_table
from cohortveil.report.charts.catalogue import charts
from cohortveil.report.charts.forest_plots import forests
from cohortveil.report.decisions import cards
from cohortveil.report.document import Document, subject_name
from cohortveil.report.private.answers import private_answers
from cohortveil.report.private.tables import private_section
from cohortveil.report.tables.fidelity import fidelity_tables
from cohortveil.report.tables.models import model_tables
from cohortveil.report.tables.pivot import Table, detail, figure, pivot, subject
from cohortveil.report.tables.releases import recipient_dictionary, release_tables
from cohortveil.report.words import formats as wording
from cohortveil.report.words.decisions import AUDIENCES
from cohortveil.report.words.outcomes import prediction_sentence
from cohortveil.report.words.releases import local_search_sentence

_TITLES = {
    "risk": "Re-identification risk",
    "deidentify": "Release record",
    "train": "Model card",
    "audit": "Model audit",
    "evaluate": "Model evaluation",
    "run": "Privacy review",
    "synthesize": "Synthetic table",
    "count": "Tables of counts",
}


@cache
def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("cohortveil.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_recipient(document: Document) -> str:
    """The page that travels with a product. It says nothing of the product's risks."""
    provenance = document.provenance
    audience = provenance["settings"].get("release", {}).get("audience")
    return (
        templates()
        .get_template("recipient.html")
        .render(
            title="About this table",
            synthetic=provenance["synthetic"],
            created=provenance["created"][:10],
            rows=wording.count(provenance["rows"]),
            audience=AUDIENCES.get(audience),
            dictionary=recipient_dictionary(document),
        )
    )


def render_card(document: Document) -> str:
    """The page that travels with a model. It reads nothing of the results but the model's card."""
    provenance, card = document.provenance, document.provenance["card"]
    return (
        templates()
        .get_template("card.html")
        .render(
            title="About this model",
            synthetic=provenance["synthetic"],
            created=provenance["created"][:10],
            prediction=prediction_sentence(card["outcome"]),
            prints=wording.listed(card["prints"], 40),
            guarantee=guarantee_sentences(card),
            excludes=card["guarantee"] and card["guarantee"]["excludes"],
            needs=needs_table(card),
            explanation=explanation_tables(card),
            curves=list(curves(card)),
        )
    )


def render(document: Document) -> str:
    is_refused = document.provenance.get("released") is False
    return (
        templates()
        .get_template("page.html")
        .render(
            title="Refused release" if is_refused else _TITLES[document.provenance["command"]],
            document=document,
            provenance=document.provenance,
            synthetic=document.provenance["synthetic"],
            scope=scope(document),
            answers=list((private_answers if document.is_private else answers)(document)),
            cards=list(cards(document)),
            local_search=(found := document.provenance.get("local_search"))
            and local_search_sentence(found),
            limits=document.of_analysis("limit"),
            unchecked=_unchecked(document),
            charts=charts(document),
            forests=forests(document),
            release_tables=release_tables(document),
            fidelity_tables=fidelity_tables(document),
            model_tables=[] if document.is_private else model_tables(document),
            private=private_section(document),
            costs=_costs(document),
            settings=_settings(document.provenance),
            explanation=explanation_tables(card)
            if (card := document.provenance.get("card"))
            else (),
            prediction_sentence=prediction_sentence,
            subject_name=subject_name,
            wording=wording,
        )
    )


def _costs(document: Document) -> Table:
    return pivot(
        "Time and memory",
        "Seconds are summed over runs, which may overlap. Memory is the peak of one process.",
        document.of_analysis("cost"),
        ("Stage", lambda row: str(row["method"]).capitalize()),
        {
            "Seconds": figure("seconds"),
            "Peak memory": figure("peak_memory"),
            "Seconds a step": figure("seconds_per_step"),
            "Device": detail("device"),
        },
        lambda row: subject(row) or "Whole study",
    )


def _settings(provenance: Mapping[str, Any]) -> dict[str, str]:
    """One line for each table of the study file."""
    settings = provenance["settings"]
    if provenance["command"] == "train":
        settings = settings | {"strategies": {}}
    if provenance["command"] in ("synthesize", "count"):
        settings = settings | {"strategies": {}, "models": {}, "risk": {}}
    tables: dict[str, Any] = {}
    for name, table in settings.items():
        named = name in ("columns", "strategies", "models", "counts")
        tables |= {f"{name}.{key}": it for key, it in table.items()} if named else {name: table}
    return {name: json.dumps(table, ensure_ascii=False) for name, table in tables.items() if table}


def _unchecked(document: Document) -> list[str]:
    """The limits that applied to none of this command's products."""
    checked = {row["metric"] for row in document.of_analysis("limit")}
    return sorted({row["metric"] for row in document.of_analysis("inapplicable_limit")} - checked)
