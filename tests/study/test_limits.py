import pytest

from cohortveil.findings import Findings, Measure, Verdict
from cohortveil.jobs.choice import choose
from cohortveil.jobs.gate import Limits, all_met, gate


def table(name, smallest=5, loss=0.1):
    figures = {
        "smallest_class": smallest,
        "prosecutor_average": 0.02,
        "singled_out_patients": 40,
        "patients": 100,
        "suppression_rate": 0.03,
        "loss": loss,
    }
    measures = tuple(Measure("reidentification", *figure) for figure in figures.items())
    return Findings(measures, (Verdict("reidentification", "undetermined", ""),)).about(name)


def model(strategy, name, outcome="not_detected", auroc=0.7, epsilon=None):
    measures = [Measure("utility", "auroc", auroc)]
    if epsilon:
        measures.append(Measure("privacy", "epsilon", epsilon, method="pld"))
    verdicts = [Verdict(it, outcome, "") for it in ("membership", "extraction", "attribute")]
    return Findings(tuple(measures), tuple(verdicts)).about(strategy, name)


@pytest.mark.parametrize(
    ("key", "loose", "tight"),
    [
        ("k", 5, 6),
        ("average_risk", 0.02, 0.019),
        ("singled_out", 0.4, 0.39),
        ("suppression_rate", 0.03, 0),
        ("epsilon", 1, 0.99),
    ],
)
def test_a_limit_holds_up_to_its_value_and_ignores_the_source(key, loose, tight):
    findings = Findings.merged([table("source", 1), table("s"), model("s", "m", epsilon=1)])
    assert all_met(gate(findings, Limits(**{key: loose})))
    assert not all_met(gate(findings, Limits(**{key: tight})))


@pytest.mark.parametrize("outcome", ["exposed", "undetermined", "not_detected"])
@pytest.mark.parametrize(
    "key", ["membership_auroc", "membership_tpr", "extraction_correlation", "attribute_gain"]
)
def test_only_not_detected_meets_a_limit(key, outcome):
    gated = gate(model("s", "m", outcome), Limits(**{key: 0.6}))
    assert all_met(gated) == (outcome == "not_detected")


def test_a_plain_model_fails_any_epsilon():
    assert not all_met(gate(model("s", "plain"), Limits(epsilon=1000)))


def test_the_choice_is_the_best_model_that_meets_every_limit():
    findings = Findings.merged(
        [
            table("raw", smallest=1),
            table("safe"),
            model("raw", "private", auroc=0.9),
            model("safe", "plain", "exposed", auroc=0.8),
            model("safe", "weak", auroc=0.6, epsilon=0.1),
            model("safe", "private", auroc=0.7, epsilon=1),
        ]
    )
    (choice,) = choose(findings, Limits()).measures
    assert (choice.strategy, choice.model, choice.details["met"]) == ("safe", "private", True)
    assert choice.details["caveat"] == "It does not rule out picking patients out of the table."
    (choice,) = choose(findings, Limits(k=5, epsilon=0.5)).measures
    assert (choice.strategy, choice.model) == ("safe", "weak")


def test_when_nothing_passes_the_choice_says_what_to_change():
    findings = Findings.merged([table("a", loss=0.3), table("b", loss=0.2)])
    (choice,) = choose(findings, Limits(k=11)).measures
    assert (choice.strategy, choice.details["met"]) == ("b", False)
    assert "larger k" in choice.details["advice"][0]
