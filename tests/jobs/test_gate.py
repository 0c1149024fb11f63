from dataclasses import replace

import pytest

from cohortveil.findings import Findings, Measure, Verdict
from cohortveil.jobs.deciding.choice import with_choice
from cohortveil.jobs.deciding.gate import gate
from cohortveil.jobs.deciding.products import ModelProduct, TableProduct
from cohortveil.report.words.english import worded
from cohortveil.study.limits import Limits, Policy

TABLE, MODEL = TableProduct("s"), ModelProduct("s", "m", "patient", True)
LOOSEST = dict.fromkeys(Limits.model_fields, 0.9) | {"k": 1, "l": 1, "disclosed": 9, "epsilon": 100}


def passes(findings, products=(TABLE, MODEL), **limits):
    return gate(products, findings, Policy(Limits(**limits)))[1]


def chosen(findings, **limits):
    subjects = dict.fromkeys((it.strategy, it.model) for it in findings.verdicts)
    products = [
        ModelProduct(*it, "patient", True) if it[1] else TableProduct(it[0]) for it in subjects
    ]
    policy = Policy(Limits(**limits))
    rows = with_choice(products, gate(products, findings, policy)[0], policy).measures
    return worded(Findings(rows[-1:])).measures[0]


def table(name, smallest=5, loss=0.1, disclosed=0):
    figures = {
        "prosecutor_average": 0.02,
        "singled_out_patients": 40,
        "patients": 100,
        "suppression_rate": 0.03,
        "loss": loss,
    }
    covered = {"has_quasi": True, "columns": ["age"], "restating": {}}
    measures = (
        *(Measure("reidentification", *figure) for figure in figures.items()),
        Measure("reidentification", "smallest_class", smallest, details=covered),
        Measure("reidentification", "distinct_l", 2, method="sensitive"),
        Measure("reidentification", "t", 0.2, method="sensitive"),
        Measure("disclosure", "disclosed_patients", disclosed),
    )
    return Findings(measures, (Verdict("reidentification", "undetermined", "count", ""),)).about(
        name
    )


def model(strategy, name, outcome="not_detected", auroc=0.7, epsilon=None):
    measures = [Measure("utility", "auroc", auroc)]
    if epsilon:
        measures.append(Measure("privacy", "epsilon", epsilon, method="pld", unit="patient"))
    verdicts = [
        Verdict(it, outcome, "attacks", "")
        for it in ("membership", "extraction", "attribute", "contents")
    ]
    return Findings(tuple(measures), tuple(verdicts)).about(strategy, name)


@pytest.mark.parametrize(
    ("key", "loose", "tight"),
    [
        ("k", 5, 6),
        ("average_risk", 0.02, 0.019),
        ("singled_out", 0.4, 0.39),
        ("suppression_rate", 0.03, 0),
        ("epsilon", 1, 0.99),
        ("l", 2, 3),
        ("t", 0.2, 0.19),
    ],
)
def test_a_limit_holds_up_to_its_value_and_ignores_the_source(key, loose, tight):
    findings = Findings.merged([table("source", 1), table("s"), model("s", "m", epsilon=1)])
    assert passes(findings, **{key: loose})
    assert not passes(findings, **{key: tight})


@pytest.mark.parametrize("outcome", ["exposed", "undetermined", "not_detected"])
@pytest.mark.parametrize(
    "key", ["membership_auroc", "membership_tpr", "extraction_correlation", "attribute_gain"]
)
def test_only_not_detected_meets_a_limit(key, outcome):
    assert passes(model("s", "m", outcome), **{key: 0.6}) == (outcome == "not_detected")


def test_a_plain_model_fails_any_epsilon():
    assert not passes(model("s", "m"), epsilon=1000)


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
    choice = chosen(findings)
    assert (choice.strategy, choice.model, choice.details["met"]) == ("safe", "private", True)
    assert choice.details["caveat"] == "It does not rule out picking patients out of the table."
    choice = chosen(findings, k=5, epsilon=0.5)
    assert (choice.strategy, choice.model) == ("safe", "weak")


def test_when_nothing_passes_the_choice_is_the_closest():
    findings = Findings.merged([table("a", loss=0.3), table("b", loss=0.2)])
    choice = chosen(findings, k=11)
    assert (choice.strategy, choice.details["met"]) == ("b", False)
    assert "comes closest" in choice.details["summary"]


@pytest.mark.parametrize("key", Limits.model_fields)
def test_a_product_whose_figure_is_missing_is_held(key):
    complete = Findings.merged([table("s"), model("s", "m", epsilon=1)])
    blank = Findings(tuple(replace(row, value=None) for row in complete.measures))
    assert passes(complete, **{key: LOOSEST[key]})
    for findings in (Findings(), blank, complete.about("another", "one")):
        gated, passed = gate([TABLE, MODEL], findings, Policy(Limits(**{key: LOOSEST[key]})))
        assert not passed
        assert any(
            "fails the limit" in it.details.get("summary", "")
            for it in worded(Findings(gated.measures)).measures
        )


def test_epsilon_is_checked_without_a_membership_verdict():
    assert not passes(Findings(model("s", "m", epsilon=50).measures), epsilon=1)


def test_an_epsilon_for_records_does_not_meet_a_limit_for_patients():
    findings = Findings((Measure("privacy", "epsilon", 1, unit="record"),)).about("s", "m")
    assert not passes(findings, epsilon=2)
    assert passes(findings, [replace(MODEL, unit="record")], epsilon=2)


def test_no_products_pass_nothing():
    assert not passes(Findings(), [])


@pytest.mark.parametrize("product", [TABLE, MODEL, replace(MODEL, has_sensitive_inputs=False)])
def test_every_limit_is_checked_or_listed_as_not_applying(product):
    rows = gate([product], Findings(), Policy(Limits(**LOOSEST)))[0].measures
    assert [row.metric for row in rows] == list(Limits.model_fields)
    checked = {row.metric for row in rows if row.analysis == "limit"}
    assert ("k" in checked, "epsilon" in checked) == (product is TABLE, product is not TABLE)
    assert ("attribute_gain" in checked) == (product is MODEL)


@pytest.mark.parametrize(
    ("outcome", "reason", "goes"),
    [
        ("exposed", "stored_rows", False),
        ("undetermined", "unread", False),
        ("undetermined", "queries_only", True),
    ],
)
def test_what_a_file_holds_counts_against_a_membership_limit(outcome, reason, goes):
    *answers, contents = model("s", "m").verdicts
    assert not passes(Findings((), tuple(answers)), membership_tpr=0.5)
    findings = Findings((), (*answers, replace(contents, outcome=outcome, reason=reason)))
    assert passes(findings, membership_tpr=0.5) == goes


@pytest.mark.parametrize("limits", [{}, {"k": 5}])
def test_an_exposed_model_ranks_below_an_undetermined_one(limits):
    models = model("s", "plain", "exposed", auroc=0.9), model("s", "private", "undetermined")
    assert chosen(Findings.merged([table("s"), *models]), **limits).model == "private"


@pytest.mark.parametrize(
    "useless",
    [
        Measure("utility", "auroc", 0.47, 0.45, 0.49, strategy="s", model="m"),
        Measure("utility", "constant", 1, strategy="s", model="m"),
        Measure("reidentification", "suppression_rate", 0.99, strategy="s"),
    ],
)
def test_something_useless_is_called_useless(useless):
    findings = Findings.merged([Findings((useless,)), table("s"), model("s", "m")])
    summary = chosen(findings).details["summary"]
    assert ("is useless" in summary, "least costly" in summary) == (True, False)
    assert (
        chosen(Findings.merged([findings, table("t"), model("t", "m", auroc=0.6)])).strategy == "t"
    )


def decided(findings, product, audience=None, **limits):
    gated, passed = gate([product], findings, Policy(Limits(**limits), audience))
    return {it.audience: it.decision for it in gated.decisions}, passed


@pytest.mark.parametrize(
    ("figures", "limits", "decision"),
    [
        ({"smallest": 5}, {}, "release"),
        ({"smallest": 4}, {}, "hold"),
        ({"smallest": 4}, {"k": 3}, "release"),
        ({"smallest": 5}, {"k": 6}, "hold"),
        ({"disclosed": 5}, {}, "hold"),
        ({"disclosed": 5}, {"disclosed": 5}, "release"),
        ({"disclosed": None}, {}, "hold"),
    ],
)
def test_an_audience_gates_a_table_and_limits_override_its_figures(figures, limits, decision):
    found = decided(table("s", **figures), TABLE, "controlled", **limits)
    assert found == ({"controlled": decision}, decision == "release")


def test_without_an_audience_both_are_decided_and_neither_gates():
    assert decided(table("s", 1), TABLE) == ({"controlled": "hold", "public": "hold"}, True)


@pytest.mark.parametrize(
    ("analysis", "outcome", "decision"),
    [
        ("membership", "undetermined", "hold"),
        ("contents", "exposed", "hold"),
        ("attribute", "exposed", "hold"),
        ("attribute", "undetermined", "release"),
        ("extraction", "exposed", "release"),
    ],
)
def test_what_a_model_must_show(analysis, outcome, decision):
    verdicts = model("s", "m").verdicts
    changed = (replace(it, outcome=outcome) if it.analysis == analysis else it for it in verdicts)
    assert decided(Findings((), tuple(changed)), MODEL, "public")[0] == {"public": decision}
