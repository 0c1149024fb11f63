"""The first screen: a review board's questions, answered in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from cohortveil.findings import SOURCE, Subject
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.document import Document, subject_name
from cohortveil.report.words.fidelity import fidelity_sentences, loss_headline
from cohortveil.report.words.formats import brief, counted, decimal, percent
from cohortveil.report.words.outcomes import skill_phrase
from cohortveil.report.words.reading import left_out

_QUESTIONS = {
    "reidentification": "Can people be picked out of the table?",
    "disclosure": "Does the table give away sensitive values?",
    "membership": "Does the model reveal who was in it?",
    "contents": "Can patients be read from the model's file?",
    "extraction": "Can the model be copied?",
    "attribute": "Does the model give away sensitive values?",
}
_HEADLINES = {"exposed": "Yes", "undetermined": "Not ruled out", "not_detected": "Not detected"}


@dataclass(frozen=True)
class Answer:
    question: str
    outcome: str
    headline: str
    text: str
    aside: str = ""


def answers(document: Document) -> Iterator[Answer]:
    strategy, model = document.focus
    for analysis, question in _QUESTIONS.items():
        subject = (strategy, None if analysis in ("reidentification", "disclosure") else model)
        verdict = document.verdicts.about(subject).first(analysis=analysis)
        # These take room from the other questions only when they are bad news.
        if verdict and (
            analysis not in ("attribute", "contents", "disclosure")
            or verdict["outcome"] == "exposed"
        ):
            outcome = verdict["outcome"]
            aside = _elsewhere(document, analysis, subject)
            headline = (
                "Within the margins, by proof"
                if verdict["basis"] == "guarantee"
                else _HEADLINES[outcome]
            )
            yield Answer(question, outcome, headline, verdict["summary"], aside)
    if document.verdicts or document.models:
        yield _cost(document)
    if document.provenance["command"] == "evaluate":
        yield from _calibration(document)


def _calibration(document: Document) -> Iterator[Answer]:
    rows = document.of_analysis("utility", group="all")
    sentences, is_off = [], False
    for of in dict.fromkeys(row.get("of") for row in rows.where(metric="calibration_intercept")):
        found = {
            row["metric"]: row
            for row in rows.where(of=of).measured()
            if row["method"] != "no_skill"
        }
        said, style = ("mean_risk", percent) if "mean_risk" in found else ("mean_prediction", brief)
        seen = found.get("prevalence") or found.get("mean_outcome")
        if seen and said in found:
            figures = style(found[said]["value"]), style(seen["value"])
            sentence = "on average it predicts {}, and {} was seen".format(*figures)
            if slope := found.get("calibration_slope"):
                sentence += f"; the slope is {slope['value']:.2f}, where 1 is right"
            sentences.append(
                f"For {seen['method']} {of}, {sentence}." if of else f"{sentence.capitalize()}."
            )
        for metric, right in (("calibration_intercept", 0), ("calibration_slope", 1)):
            if (row := found.get(metric)) and None not in (row["low"], row["high"]):
                is_off |= not row["low"] <= right <= row["high"]
    if sentences:
        headline = "They differ from what was seen" if is_off else "No clear error"
        yield Answer("Are its figures right here?", "cost", headline, " ".join(sentences))


def _elsewhere(document: Document, analysis: str, subject: Subject) -> str:
    """A good answer for one choice must not hide bad ones for the others."""
    others = [
        verdict
        for verdict in document.verdicts.where(analysis=analysis)
        if (verdict["strategy"], verdict["model"]) != subject and verdict["strategy"] != SOURCE
    ]
    exposed = sum(verdict["outcome"] == "exposed" for verdict in others)
    return f"The answer is yes for {exposed} of the {len(others)} others tried." if exposed else ""


def _cost(document: Document) -> Answer:
    table = document.of_analysis("reidentification", method=None, group="all")
    table = table.about((document.focus[0], None))
    utility = document.of_analysis("utility", method=None, group="all").about(document.focus)
    headlines, sentences = [], list[str]()
    if worst := document.measures.first(metric="worst_loss", strategy=document.focus[0]):
        headlines.append(loss_headline(worst))
        sentences += fidelity_sentences(document)
    elif table:  # results of format 1 name no loss
        headlines.append(f"{percent(table.value(metric='suppression_rate'))} of records")
    if table:
        removed, lost = (table.value(metric=f"suppressed_{it}") for it in ("records", "patients"))
        loses = "would lose" if document.provenance.get("released") is False else "loses"
        sentences.append(
            f"In all, the table {loses} {counted(removed, 'record')}, {counted(lost, 'patient')} "
            f"and {percent(table.value(metric='loss'))} of the quasi-identifiers' detail."
        )
    metric, skill = document.skill, SKILLS[document.skill]
    value, change = utility.value(metric=metric), utility.value(metric=f"{metric}_change")
    if value is not None and change is None:
        headlines.append(f"{skill.name} {decimal(value)}")
        sentences.append(f"{skill_phrase(metric, value)}; guessing gets {100 * skill.guessing:g}.")
    elif value is not None:
        baseline = document.provenance["baseline"]
        name = subject_name((baseline["strategy"], baseline["model"]))
        headlines.append(f"{skill.name} {decimal(value - change)} → {decimal(value)}")
        against = f"against {100 * max(value - change, 0):.1f} for {name}"
        sentences.append(f"{skill_phrase(metric, value)}, {against}.")
    if metric == "auroc" and document.measures.first(method="class"):
        sentences.append("That is the mean over the classes, each set against the rest.")
    sentences += [row["summary"] for row in utility.where(metric="useless")]
    question = (
        "What does protection cost?" if table or worst else "How well does the model predict?"
    )
    headline = "; ".join(headlines) or "Not measurable"
    return Answer(question, "cost", headline, " ".join(sentences), _guarantee(document))


def _guarantee(document: Document) -> str:
    privacy = document.of_analysis("privacy").about(document.focus)
    epsilon = privacy.first(metric="epsilon")
    if epsilon is None:
        is_attacked = document.verdicts.first(analysis="membership")
        return "This model has no known privacy guarantee." if is_attacked else ""
    return (
        f"Guarantee: epsilon {brief(epsilon['value'])} per {epsilon['unit']}, "
        f"delta {brief(privacy.value(metric='delta'))}, for the {epsilon['holds_for']}."
    )


def scope(document: Document) -> str:
    size = document.provenance["input"]
    noun = "synthetic record" if document.provenance["synthetic"] else "record"
    sentences = [f"{counted(size['records'], noun)} of {counted(size['patients'], 'patient')}."]
    sentences += left_out(size)
    strategy, model = document.focus
    named = [
        f"{noun} ‘{name}’" for noun, name in (("strategy", strategy), ("model", model)) if name
    ]
    if strategy or document.provenance["command"] == "train":
        sentences.append(f"The answers are for {' with '.join(named)}.")
    if document.provenance["unit"] == "record":
        sentences.append(
            "k and epsilon count records, so a patient with several is less protected."
        )
    return " ".join(sentences)
