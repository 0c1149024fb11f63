"""What each kind of outcome and its figures are called."""

from collections.abc import Mapping
from typing import Any

from cohortveil.report.words.formats import brief, listed

EFFECTS = {"odds_ratio": "Odds ratio", "hazard_ratio": "Hazard ratio", "difference": "Difference"}
REGRESSIONS = {
    "binary": "Logistic regression",
    "classes": "Logistic regression, each common class against the rest,",
    "number": "Linear regression",
    "survival": "Poisson regression on the source's cumulative hazard, which is close to Cox's,",
}
_PREDICTIONS = {
    "binary": "The risk that '{column}' is {positive}.",
    "classes": "The probability of each class of '{column}'.",
    "number": "The expected value of '{column}'.",
    "survival": "The risk that '{column}' is {positive} by a certain time, for '{time}' = "
    "{horizons}.",
}
_SKILLS = {
    "auroc": "Given one record with the outcome and one without, the model ranks them correctly "
    "{:.1f} times in 100",
    "c_index": "Given two records, the model says correctly which has the event first {:.1f} times "
    "in 100",
    "r2": "Of every 100 parts by which the outcome varies, the model explains {:.1f}",
}


def prediction_sentence(outcome: Mapping[str, Any]) -> str:
    """From an `[outcome]` table, or from a model's head."""
    phrases = {
        "positive": " or ".join(f"'{it}'" for it in outcome.get("positive", ())),
        "horizons": listed(map(brief, outcome.get("horizons", ())), 40).replace("'", ""),
    }
    return _PREDICTIONS[outcome.get("type", "binary")].format_map({**outcome, **phrases})


def skill_phrase(metric: str, value: float) -> str:
    return _SKILLS[metric].format(100 * max(value, 0))
