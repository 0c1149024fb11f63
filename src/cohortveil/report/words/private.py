"""Sentences about a synthetic table and about tables of counts."""

from collections.abc import Iterator

from cohortveil.report.document import Document, Rows
from cohortveil.report.words.formats import brief, count, counted, decimal, listed, percent

NEVER_SUPPORTED = (
    "Anything about one patient over time. Rows have no patient id, and are drawn one by one.",
    "Confidence intervals and p-values. The rows carry noise that a usual analysis knows nothing "
    "of, so its intervals are too narrow. Confirm any finding on the real records.",
    "Rare values, small subgroups, and the smallest and largest values of a number.",
    "Interactions of three or more columns, and weak associations, which are shrunk toward none.",
    "Rules between columns, such as one date that follows another. A row may be impossible.",
)
_FAR = 0.1
"""A distance beyond a fresh sample's, or a share of pooled values, that is taken to matter."""
_AUROC_LOST = 0.05


def synthesis_in_brief(document: Document) -> Iterator[str]:
    """For `run`, whose table was made only to be measured."""
    rows = document.of_analysis("synthesis")
    if spent := rows.first(metric="planned_epsilon"):
        yield f"`synthesize` writes it, at epsilon {brief(spent['value'])} per {spent['unit']}."
        yield from likeness_sentences(rows)
        yield from (row["summary"] for row in rows.where(metric="unfit"))


def private_sentences(document: Document) -> Iterator[str]:
    """What the terminal says of a product, beside its decision."""
    if document.is_private and document.provenance["released"]:
        yield guarantee_sentence(document)
        rows = document.of_analysis("synthesis")
        yield from (*likeness_sentences(rows), *attack_sentences(rows), *count_sentences(document))
        yield from (row["summary"] for row in document.measures.where(metric="unfit"))


def guarantee_sentence(document: Document) -> str:
    guarantee = document.provenance["guarantee"]
    return (
        f"Guarantee: epsilon {brief(guarantee['epsilon'])} per {guarantee['unit']}, "
        f"delta {brief(guarantee['delta'])}."
    )


def likeness_sentences(rows: Rows) -> Iterator[str]:
    means = rows.where(group="all")
    metric = "pair_distance" if means.first(metric="pair_distance") else "column_distance"
    ours, fresh = (means.value(metric=metric, method=it) for it in ("synthetic", "fresh"))
    if ours is not None:
        what = "In a pair of columns" if metric == "pair_distance" else "In its column"
        beside = "" if fresh is None else f", against {percent(fresh)} for a fresh real sample"
        yield f"{what}, {percent(ours)} of the rows would have to move to match the source{beside}."
    if abs(shortfall := means.value(metric="shortfall") or 0) > _FAR:
        yield (
            f"Its rates are biased: it gives a patient {abs(shortfall):.0%} "
            f"{'fewer' if shortfall > 0 else 'more'} records than the source does, since frequent "
            "visitors are too few to be measured through the noise."
        )
    made, real = (means.value(metric="model_auroc", method=it) for it in ("synthetic", "real"))
    if made is not None and real is not None:
        yield (
            f"A model trained on it reaches an AUROC of {decimal(made)} on real patients, and one "
            f"trained on real records reaches {decimal(real)}."
        )


def attack_sentences(rows: Rows) -> Iterator[str]:
    found, copy = (rows.first(metric="attack_auroc", method=it) for it in ("synthetic", "copy"))
    if found and copy:
        yield (
            f"As a check on the code, an attack on synthetic rows reaches an AUROC of "
            f"{decimal(found['value'])}, and on copied real rows {decimal(copy['value'])}."
        )
        if found["exposed"]:
            yield "That is past the margin, so the rows reveal who was in the source."
        elif not copy["exposed"]:
            yield "It does not clearly expose even the copy, so the check says little here."


def count_sentences(document: Document) -> Iterator[str]:
    for cells in document.of_analysis("counts", metric="cells"):
        rows = document.of_analysis("counts", table=cells["table"])
        error, shortfall = rows.value(metric="error"), rows.value(metric="shortfall")
        yield (
            f"'{cells['table']}' has {counted(cells['value'], 'cell')}, each with noise of "
            f"standard deviation {brief(error)}."
        )
        if shortfall:
            yield (
                f"A patient counts in full in up to {counted(rows.value(metric='bound'), 'cell')}, "
                f"which lowers its total by {shortfall:.0%}."
            )


def unsupported(document: Document) -> Iterator[str]:
    """The analyses that this table was seen not to support, and then those that none does."""
    rows = document.of_analysis("synthesis")
    if pooled := [it["column"] for it in rows.where(metric="pooled") if it["value"] > _FAR]:
        yield (
            f"Single values of {listed(pooled)}: for over {_FAR:.0%} of patients the value was too "
            "rare to be named, and is written as a coarser one, as Other or as blank."
        )
    if abs(rows.value(metric="shortfall") or 0) > _FAR:
        yield "Rates of anything in which frequent visitors differ from other patients."
    if far := [it["column"] for it in _far(rows.where(metric="column_distance").subgroups())]:
        yield f"The distribution of {listed(far)}: over {_FAR:.0%} of the rows are out of place."
    pairs = [it["columns"] for it in _far(rows.where(metric="pair_distance").subgroups())]
    if pairs := [" with ".join(it) for it in pairs if not set(it) & set(far)]:
        yield f"Cross-tabulations of {listed(pairs)}: over {_FAR:.0%} of the rows are out of place."
    terms = document.of_analysis("fidelity", metric="overlap")
    if missed := [row for row in terms if not row["value"]]:
        names = listed(dict.fromkeys(row["column"] for row in missed))
        yield (
            f"Estimates for {names}: {count(len(missed))} of the regression's "
            f"{counted(len(terms), 'term')} are lost, or have intervals that miss the source's."
        )
    made, real = (rows.value(metric="model_auroc", method=it) for it in ("synthetic", "real"))
    if made is not None and real is not None and real - made > _AUROC_LOST:
        yield f"Judging how predictable the outcome is: {decimal(real - made)} of AUROC is lost."
    yield from NEVER_SUPPORTED


def _far(distances: Rows) -> Rows:
    fresh = {row["group"]: row["value"] for row in distances.where(method="fresh")}
    own = sorted(distances.where(method="synthetic"), key=lambda row: -row["value"])
    return Rows(tuple(row for row in own if row["value"] - fresh.get(row["group"], 0) > _FAR))
