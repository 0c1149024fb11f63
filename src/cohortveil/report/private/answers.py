"""The first screen for a synthetic table or for counts."""

from collections.abc import Iterator

from cohortveil.report.answers import Answer
from cohortveil.report.document import Document
from cohortveil.report.words.fidelity import fidelity_sentences
from cohortveil.report.words.formats import brief, decimal, percent
from cohortveil.report.words.private import (
    attack_sentences,
    count_sentences,
    guarantee_sentence,
    likeness_sentences,
)


def private_answers(document: Document) -> Iterator[Answer]:
    if not document.provenance["released"]:
        return
    (verdict,), rows = document.verdicts, document.of_analysis("synthesis")
    is_proven = verdict["outcome"] == "not_detected"
    yield Answer(
        "Does it reveal who was in the source?",
        verdict["outcome"],
        "Within the margins, by proof" if is_proven else "Not ruled out",
        f"{guarantee_sentence(document)} {verdict['summary']}",
        " ".join(attack_sentences(rows)),
    )
    unfit = [row["summary"] for row in document.measures.where(metric="unfit")]
    sentences = *likeness_sentences(rows), *fidelity_sentences(document), *count_sentences(document)
    headline = "Not fit for use" if unfit else _cost(document)
    yield Answer("What does protection cost?", "cost", headline, " ".join([*unfit, *sentences]))


def _cost(document: Document) -> str:
    if errors := [row["value"] for row in document.of_analysis("counts", metric="error")]:
        return f"Counts within about ±{brief(round(1.96 * max(errors)))}"
    rows = document.of_analysis("synthesis", group="all")
    made, real = (rows.value(metric="model_auroc", method=it) for it in ("synthetic", "real"))
    if made is not None and real is not None:
        return f"AUROC {decimal(real)} → {decimal(made)}"
    return f"{percent(rows.value(metric='column_distance', method='synthetic'))} of a column"
