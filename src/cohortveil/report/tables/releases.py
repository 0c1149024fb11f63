"""The tables about the released table."""

from collections.abc import Iterator

from cohortveil.report.document import Document, Row, Rows
from cohortveil.report.tables.pivot import Cell, Reader, Table, detail, figure, pivot, subject
from cohortveil.report.words.formats import count, group_name, listed, percent

_SIZES = {"k = 1": "k=1", "k = 2–4": "k=2-4", "k = 5–9": "k=5-9", "k ≥ 10": "k>=10"}
_STRATEGY = ("Strategy", subject)
_COVERAGE = {f"In k ≥ {k}": figure(f"coverage_k{k}") for k in (5, 10, 20)}
_GROUPS_SHOWN = 12
_NAMES_SHOWN = 20


def release_tables(document: Document) -> list[Table]:
    rows = document.of_analysis("reidentification")
    tables = [
        _dictionary(document),
        *_classes(rows.where(method=None), document.provenance["unit"]),
        _conditions(document),
        *_risks(rows),
        *_disclosure(rows),
        *_side_effects(rows, document),
    ]
    return [table for table in tables if table.sections]


def _column(row: Row) -> str:
    return str(row["column"])


def _columns_table(document: Document, title: str, note: str, columns: dict[str, Reader]) -> Table:
    entries = Rows(tuple(document.provenance.get("dictionary", ())))
    return pivot(title, note, entries, ("Column", _column), columns)


def recipient_dictionary(document: Document) -> Table:
    columns = {it.capitalize(): detail(it, prose=True) for it in ("type", "meaning")}
    return _columns_table(document, "Columns", "What each column holds.", columns)


def _dictionary(document: Document) -> Table:
    provenance = document.provenance
    title, note = "Data dictionary", "These columns, and no others, are in the release."
    if provenance.get("released") is False:
        title, note = "What the table would hold", "Nothing was released."
    elif "rows" in provenance:
        note += f" It has {count(provenance['rows'])} rows, in random order."
    for key, words in (("kept_back", "Kept back"), ("unread", "Dropped unread or as identifiers")):
        if provenance.get(key):
            note += f" {words}: {listed(provenance[key], len(provenance[key]))}."
    columns = {it.capitalize(): detail(it, prose=True) for it in ("role", "type", "level")}
    columns |= {"What was done": detail("meaning", prose=True), "Cells changed": _changed}
    columns["Restates"] = detail("restates", ", ".join, prose=True)
    return _columns_table(document, title, note, columns)


def _changed(entries: Rows) -> Cell:
    (entry,) = entries
    if "changed" not in entry:
        return Cell()
    return Cell("1 to 10" if entry["changed"] is None else count(entry["changed"]))


def _share_in(group: str, metric: str) -> Reader:
    def read(rows: Rows) -> Cell:
        by_size = rows.where(metric=metric).subgroups()
        part, whole = by_size.value(group=group), sum(row["value"] for row in by_size)
        return Cell(count(part), percent(part / whole))

    return read


def _classes(rows: Rows, unit: str) -> Iterator[Table]:
    for metric in ("classes", "records"):
        yield pivot(
            f"{metric.capitalize()} by class size",
            f"k is the number of {unit}s who share all quasi-identifiers. Shares are of what is "
            "released. With its twin, this is the counterpart of the paper's Table 3.",
            rows,
            _STRATEGY,
            {title: _share_in(group, metric) for title, group in _SIZES.items()}
            | {"All": figure(metric, group="all")},
        )
    yield pivot(
        "What each strategy does",
        "Loss runs from 0, for quasi-identifiers left as they are, to 1, for all of them hidden.",
        rows.where(group="all"),
        _STRATEGY,
        {
            "Levels": detail("levels", _levels, prose=True),
            "Rare values": detail("rare", _levels, prose=True),
            "Proven optimal": detail("optimal", lambda it: "yes" if it else "no: time ran out"),
            "Records removed": figure("suppressed_records"),
            "Share": figure("suppression_rate"),
            "Patients removed": figure("suppressed_patients"),
            "Loss": figure("loss"),
            "Discernibility": figure("discernibility"),
        },
    )


def _levels(levels: dict[str, object]) -> str:
    changed = (f"{name}: {level}" for name, level in levels.items() if level not in (None, 0))
    return ", ".join(changed) or "none"


def _conditions(document: Document) -> Table:
    return pivot(
        "What the decisions rest on",
        "A controlled release counts the quasi-identifiers and what restates them. A public one "
        "counts every column that isn't sensitive.",
        document.measures.where(analysis={"reidentification", "disclosure"}, group="all")
        if document.decisions
        else Rows(()),
        _STRATEGY,
        {
            f"{title}, {audience}": figure(metric, method=method)
            for audience, method in (("controlled", None), ("public", "public"))
            for metric, title in (
                ("smallest_class", "Smallest class"),
                ("smallest_combination", "Fewest with some linked records"),
                ("disclosed_patients", "Patients disclosed"),
            )
        },
    )


def _risks(rows: Rows) -> Iterator[Table]:
    headline = rows.where(method=None, group="all")
    yield pivot(
        "Who is singled out",
        "k covers the quasi-identifiers alone. Someone who knows every released column of a "
        "record is the worst case. Coverage is the share of records in classes of that size.",
        headline,
        _STRATEGY,
        {
            "Patients": figure("patients"),
            "Smallest class": figure("smallest_class"),
            "Alone by quasi-identifiers": figure("singled_out_by_quasi"),
            "Alone by all columns": figure("singled_out_patients"),
            **_COVERAGE,
        },
    )
    yield pivot(
        "Re-identification risk",
        "A prosecutor knows that the patient is in the table, a journalist only that they are in "
        "the population, and a marketer tries everyone. Without a population table they coincide.",
        headline,
        _STRATEGY,
        {
            "Prosecutor, highest": figure("prosecutor_highest"),
            "Prosecutor, average": figure("prosecutor_average"),
            "Records at risk": figure("records_at_risk"),
            "Journalist, highest": figure("journalist_highest"),
            "Journalist, average": figure("journalist_average"),
            "Marketer": figure("marketer"),
            "Unique in population, Pitman": figure("population_uniques_pitman"),
            "Unique in population, Zayatz": figure("population_uniques_zayatz"),
        },
    )
    yield pivot(
        "Other sets of quasi-identifiers",
        "The same table, against someone who knows other columns.",
        rows.where(method="quasi_set", group="all"),
        ("Known columns", lambda row: ", ".join(row["columns"])),
        {
            "Classes": figure("classes"),
            "Smallest": figure("smallest_class"),
            "Average risk": figure("prosecutor_average"),
            "Removed to reach k": figure("suppression_rate"),
            **_COVERAGE,
        },
        subject,
    )
    drivers = rows.where(method="driver")
    yield pivot(
        "Which columns drive the risk",
        "How far the average risk would fall if the column were hidden.",
        drivers,
        ("Column", _column),
        {subject(row): figure("risk_added", strategy=row["strategy"]) for row in drivers},
    )


def _disclosure(rows: Rows) -> Iterator[Table]:
    yield pivot(
        "Patients singled out by their history",
        "By someone who knows that many of a patient's records, if the records were linked. "
        "They are linked only where the strategy sets link_records.",
        rows.where(method="history"),
        ("Strategy", lambda row: subject(row) + (" (linked)" if row["linked"] else "")),
        {
            f"Knows {known}": figure("singled_out_patients", known=known)
            for known in ("1", "2", "3", "all")
        },
    )
    yield pivot(
        "Rows that can be regrouped",
        "Rows are not linked, but columns that stay the same for a patient can show which belong "
        "together.",
        rows.where(method="regrouping"),
        _STRATEGY,
        {
            "Patients with several rows": figure("repeat_patients"),
            "Regrouped": figure("regrouped_patients"),
            "By": detail("columns", _first_few, prose=True),
        },
    )
    yield pivot(
        "Sensitive values within classes",
        "The worst class, without its blanks. Where l is 1, knowing someone's class gives their "
        "value away. t is a class's distance from the whole table.",
        rows.where(method="sensitive"),
        ("Column", _column),
        {
            "Distinct l": figure("distinct_l"),
            "Entropy l": figure("entropy_l"),
            "t": figure("t"),
            "Distance": detail("distance"),
            "Classes of one value": figure("homogeneous_classes"),
        },
        subject,
    )
    yield pivot(
        "Linkage attack",
        "Probabilistic matching of an outside table against the release.",
        rows.where(method="linkage"),
        _STRATEGY,
        {
            "Outside table": detail("simulated", lambda it: "simulated" if it else "given"),
            "People sought": figure("targets"),
            "Correct matches": figure("correct_matches"),
            "False matches": figure("false_matches"),
            "Correct if guessing among ties": figure("expected_correct"),
        },
    )


def _first_few(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _side_effects(rows: Rows, document: Document) -> Iterator[Table]:
    focused = rows.where(strategy=document.focus[0])
    yield pivot(
        f"HIPAA Safe Harbor checks: {document.focus[0]}",
        "Checks of the structured columns. They are not a finding of legal compliance.",
        focused.where(method="safe_harbor"),
        ("Check", lambda row: str(row["check"]).replace("_", " ").capitalize()),
        {
            "Result": lambda it: Cell(
                {1: "passes", 0: "fails", None: "needs a person"}[it.value()]
            ),
            "Columns": detail("columns", _first_few, prose=True),
            "Requires": detail("note", prose=True),
        },
    )
    removed = rows.where(method="suppression")
    differences = removed.where(metric="standardized_difference").measured()
    largest: list[Row] = []
    for strategy in document.strategies:
        ranked = sorted(
            differences.where(strategy=strategy),
            key=lambda row: (row["group"] != "outcome=positive", -abs(row["value"])),
        )
        for row in ranked[:_GROUPS_SHOWN]:
            largest += removed.where(strategy=strategy, group=row["group"])
    yield pivot(
        "Who suppression removed",
        "The outcome, and the groups that differ most between removed and released records. "
        "A standardized difference beyond 0.1 is usually taken to matter.",
        Rows(tuple(largest)),
        ("Group", lambda row: group_name(row["group"])),
        {
            "Share removed": figure("suppression_rate"),
            "Standardized difference": figure("standardized_difference"),
        },
        subject,
    )
