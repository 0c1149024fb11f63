"""The decisions as a board reads them: may it go, to whom, why, and what to change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cohortveil.report.document import Document, Row
from cohortveil.report.words.decisions import AUDIENCES, PRODUCTS, remedy_sentence
from cohortveil.report.words.fidelity import loss_headline
from cohortveil.report.words.formats import count
from cohortveil.report.words.private import synthesis_in_brief
from cohortveil.report.words.releases import strategy_notes

_HELD_FROM_THE_PUBLIC = "table", "public", "hold"


@dataclass(frozen=True)
class Card:
    decision: str
    title: str
    reasons: Sequence[str]
    notes: Sequence[str]
    remedies: Sequence[tuple[str, str]]
    """Each as a sentence and as TOML."""
    is_appended: bool = True
    """Whether the TOML goes at the end of the study file, and not in place of a key."""


def cards(document: Document) -> Iterator[Card]:
    """For the chosen products. One card serves all audiences that get the same answer."""
    alike: dict[tuple[str, ...], list[Row]] = {}
    chosen = document.decisions.concerning(document.focus).where(product={"table", "model"})
    for row in (*chosen, *document.decisions.where(product={"synthetic", "counts"})):
        alike.setdefault((row["product"], *row["reasons"]), []).append(row)
    for rows in alike.values():
        row, remedies = rows[-1], rows[-1]["facts"]["remedies"]
        held_from_all = len(rows) > 1 and row["decision"] == "hold"
        audience = "any recipient" if held_from_all else AUDIENCES[row["audience"]]
        yield Card(
            row["decision"],
            f"{PRODUCTS[row['product']]}, for {audience}",
            row["reasons"],
            list(_notes(document, row)),
            [(remedy_sentence(it), it["toml"]) for it in remedies],
            row["strategy"] is not None or row["model"] is not None,
        )


def _notes(document: Document, decision: Row) -> Iterator[str]:
    """What a reader should know beside the reasons."""
    if decision["decision"] == "hold" and not decision["facts"]["remedies"]:
        yield "No change that was tried would let it go."
    if (decision["product"], decision["audience"], decision["decision"]) == _HELD_FROM_THE_PUBLIC:
        yield "`synthesize` and `count` make products that may go to anyone."
    if decision["product"] == "synthetic" and document.provenance["command"] == "run":
        yield from synthesis_in_brief(document)
    if decision["product"] == "model":
        rows = document.measures.about((decision["strategy"], decision["model"]))
        yield from (row["summary"] for row in rows.where(metric="implausible_skill"))
    if (
        decision["product"] != "table"
        or decision != document.decisions.concerning(document.focus).first()
    ):
        return
    rows = document.of_analysis("reidentification", strategy=decision["strategy"], group="all")
    if loss := rows.first(metric="loss"):
        yield from strategy_notes(decision["strategy"], loss)
    losses = document.measures.where(metric="worst_loss", strategy=decision["strategy"])
    if worst := losses.first(serious=True):
        headline = loss_headline(worst)
        yield f"Its worst loss: {headline[0].lower()}{headline[1:]}."
    if decision["decision"] == "hold" or decision["audience"] == "public":
        return
    if singled_out := rows.value(metric="singled_out_patients", method=None):
        yield (
            "The agreement must forbid re-identification: all columns together single out "
            f"{count(singled_out)} of {count(rows.value(metric='patients'))} patients."
        )
    if regrouped := rows.value(metric="regrouped_patients"):
        yield (
            f"Columns that stay the same show which rows belong together for {count(regrouped)} of "
            f"the {count(rows.value(metric='repeat_patients'))} patients with several."
        )
