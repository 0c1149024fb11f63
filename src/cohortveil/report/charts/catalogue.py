"""Which charts a report has, and what each shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from cohortveil.findings import Subject
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.charts.plotting import Axis, Chart, Point, Series, guide, pen
from cohortveil.report.document import Document, Rows, strategy_name, subject_name
from cohortveil.report.words.formats import ATTACKS

_ANSWERS = {"full": "full answers", "rounded": "rounded answers", "label": "flag only"}
_LOWEST_RATE, _MOST_PARTS = 0.001, 4


def charts(document: Document) -> list[Chart]:
    drawn = [
        *_class_sizes(document),
        _frontier(document),
        _roc(document),
        *_reliability(document),
        *_decision_curves(document),
        _fidelity(document),
        *_against_epsilon(document),
    ]
    return [chart for chart in drawn if chart.has_data]


def _points(rows: Rows, x: str, y: str = "value") -> list[Point]:
    return sorted((row[x], row[y]) for row in rows.measured())


def _model_lines(document: Document, rows: Rows, x: str) -> list[Series]:
    return [
        Series(subject_name(subject), _points(rows.about(subject), x), *pen(index))
        for index, subject in enumerate(document.compared)
    ]


def _class_sizes(document: Document) -> Iterator[Chart]:
    if len(document.strategies) < 2:  # one strategy's table of class sizes says as much
        return
    for noun in ("records", "classes"):
        rows = document.of_analysis("reidentification", metric=f"cumulative_{noun}")
        yield Chart(
            f"Class sizes, by share of {noun}",
            "A class is everyone who looks the same on the quasi-identifiers. "
            "A line that stays low for longer has fewer small classes.",
            Axis(f"Class size, in {document.provenance['unit']}s", log=True),
            Axis(f"{noun.capitalize()} at or below that size", percent=True, limits=(0, None)),
            [
                Series(strategy_name(name), _points(rows.where(strategy=name), "size"), *pen(index))
                for index, name in enumerate(document.strategies)
            ],
        )


def _frontier(document: Document) -> Chart:
    attacks = document.of_analysis("membership", method="best", metric="auroc", group="all")
    utility = document.of_analysis(
        "utility", method=None, metric=document.skill, group="all"
    ).measured()
    strategies, models = (
        list(dict.fromkeys(it[part] for it in document.models)) for part in (0, 1)
    )
    series = []
    for subject in document.models if len(document.models) > 1 else ():
        attack, useful = attacks.about(subject).value(), utility.about(subject).first()
        if attack is not None and useful:
            colour, marker = pen(models.index(subject[1]), strategies.index(subject[0]))
            point, span = (attack, useful["value"]), (useful["low"], useful["high"])
            series.append(Series(subject_name(subject), [point], colour, marker, "", [span]))
    return Chart(
        "Privacy against utility",
        "Up is a better model, and left leaks less. An attack at 0.5 is guessing.",
        Axis("Best membership attack, AUROC per patient"),
        Axis(f"Model's {SKILLS[document.skill].name}"),
        series,
    )


def _roc(document: Document) -> Chart:
    membership = document.of_analysis("membership")
    series = []
    for index, subject in enumerate(document.compared):
        rows = membership.about(subject).where(unit="patient", group="all")
        curves = rows.where(metric="roc")
        drawn = rows.where(metric="auroc", method={row["method"] for row in curves}).measured()
        if drawn:
            strongest = max(drawn, key=lambda row: row["value"])["method"]
            points = [it for it in _points(curves.where(method=strongest), "fpr") if it[1] > 0]
            label = f"{subject_name(subject)} ({ATTACKS[strongest]})"
            series.append(Series(label, points, *pen(index)))
    bound = membership.about(document.focus).where(metric="roc_bound", unit="patient")
    limits = (_LOWEST_RATE, 1)
    return Chart(
        "Membership attack, log-log ROC",
        "The lower left matters most: a line above the diagonal there finds some patients "
        "with few mistakes.",
        Axis("Non-members wrongly named", log=True, percent=True, limits=limits),
        Axis("Members found", log=True, percent=True, limits=limits),
        [
            *series,
            guide("guessing", [(_LOWEST_RATE, _LOWEST_RATE), (1, 1)]),
            guide("the most that epsilon allows", _points(bound, "fpr"), ":"),
        ],
    )


def _by_part(document: Document, metric: str) -> Iterator[tuple[str, Rows]]:
    """The rows of the first few classes or horizons, each with an ending for a title."""
    rows = document.of_analysis("utility", metric=metric, group="all")
    for method, of in list(dict.fromkeys((it["method"], it.get("of")) for it in rows))[
        :_MOST_PARTS
    ]:
        yield f", {method} {of}" if of else "", rows.where(of=of)


def _reliability(document: Document) -> Iterator[Chart]:
    for metric, predicted, seen in (
        ("reliability", "risk", "rate"),
        ("observed_mean", "value", "mean"),
    ):
        for ending, rows in _by_part(document, metric):
            series, are_risks = _model_lines(document, rows, "predicted"), predicted == "risk"
            figures = [it for line in series for point in line.points for it in point] or [0]
            ends, limits = (
                (0 if are_risks else min(figures), max(figures)),
                (0 if are_risks else None, None),
            )
            yield Chart(
                f"Reliability{ending}",
                f"Each point is a tenth of the records. On the diagonal, {predicted}s are right.",
                Axis(f"Predicted {predicted}", percent=are_risks, limits=limits),
                Axis(f"Observed {seen}", percent=are_risks, limits=limits),
                [*series, guide("perfect", [(it, it) for it in ends])],
            )


def _decision_curves(document: Document) -> Iterator[Chart]:
    for ending, rows in _by_part(document, "net_benefit"):
        series = _model_lines(document, rows, "threshold")
        treat_all = _points(rows.about(document.focus), "threshold", "treat_all")
        top = max([0.01, *(y for line in series for _, y in line.points)])
        yield Chart(
            f"Decision curves{ending}",
            "A model helps at the thresholds where it is above both grey lines.",
            Axis("Risk at which one would act", percent=True, limits=(0, None)),
            Axis("Net benefit per record", limits=(-0.15 * top, 1.1 * top)),
            [
                *series,
                guide("act for all", treat_all),
                guide("act for none", [(x, 0) for x, _ in treat_all], ":"),
            ],
        )


def _fidelity(document: Document) -> Chart:
    rows = document.of_analysis("extraction", metric="sweep_correlation").about(document.focus)
    kinds = dict.fromkeys((row["source"], row["answers"]) for row in rows)
    return Chart(
        "Copying the model",
        f"How closely the best copy of {subject_name(document.focus)} follows it. 1 is exact.",
        Axis("Queries", log=True),
        Axis("Correlation with the model", limits=(None, 1.02)),
        [
            Series(
                f"{source} queries, {_ANSWERS[answers]}",
                _points(rows.where(source=source, answers=answers), "queries"),
                *pen(index),
            )
            for index, (source, answers) in enumerate(kinds)
        ],
    )


def _against_epsilon(document: Document) -> Iterator[Chart]:
    spent = document.of_analysis("privacy", metric="epsilon")
    epsilons: Mapping[Subject, Any] = {it: spent.about(it).value() for it in document.models}
    if len({round(epsilons[it], 1) for it in document.compared if epsilons[it]}) < 2:
        return
    panels = (
        ("Utility", f"Model's {SKILLS[document.skill].name}", "utility", None, document.skill),
        ("Calibration", "Expected calibration error", "utility", None, "ece"),
        ("Attack success", "Best membership attack, AUROC", "membership", "best", "auroc"),
    )
    # A sweep's models are named "family key=value".
    families: dict[str, list[Subject]] = {}
    for subject in document.compared:
        if epsilons[subject]:
            family = str(subject[1]).split("=")[0].rsplit(" ", 1)[0]
            families.setdefault(family, []).append(subject)
    reach = sorted(epsilons[it] for members in families.values() for it in members)
    plain = [subject for subject in document.compared if epsilons[subject] is None]
    for title, height, analysis, method, metric in panels:
        rows = document.of_analysis(analysis, method=method, metric=metric, group="all").measured()
        series = []
        for index, (family, members) in enumerate(families.items()):
            found = [
                (epsilons[it], row) for it in sorted(members, key=epsilons.__getitem__)
                for row in rows.about(it)
            ]  # fmt: skip
            points = [(epsilon, row["value"]) for epsilon, row in found]
            spans = [(row["low"], row["high"]) for _, row in found]
            series.append(Series(family, points, *pen(index), spans=spans))
        for row in rows.about(plain[0]) if plain else ():
            series.append(
                guide(row["model"], [(reach[0], row["value"]), (reach[-1], row["value"])])
            )
        caption = f"With strategy {document.focus[0]}. A smaller epsilon is a stronger guarantee."
        yield Chart(
            f"{title} against epsilon", caption, Axis("Epsilon", log=True), Axis(height), series
        )
