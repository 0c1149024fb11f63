"""Which strategy and model meet the limits at the least cost."""

from cohortveil.findings import SOURCE, Findings, Measure, Verdict
from cohortveil.jobs.gate import Limits, Subject, check_limits, headline

_WITHOUT_LIMITS = Limits(k=5, membership_auroc=0.60)

_MORE_PATIENTS = "if the verdict is undetermined, use more patients or more runs"
_REMEDIES = {
    "k": 'Give a strategy a larger k, and search = "global" to find levels that reach it.',
    "average_risk": "Generalize further or raise k.",
    "singled_out": "Release fewer columns, or declare more of them as quasi-identifiers.",
    "suppression_rate": 'Generalize further, or use search = "local", so that fewer records go.',
    "epsilon": "Add a model whose epsilon is within the limit.",
    "membership_auroc": f"Train with a smaller epsilon; {_MORE_PATIENTS}.",
    "membership_tpr": f"Train with a smaller epsilon; {_MORE_PATIENTS}.",
    "extraction_correlation": "Restrict who may query the model; no epsilon prevents copying.",
    "attribute_gain": "Train with a smaller epsilon, or without the sensitive column.",
}
_OPEN_RISKS = {
    "reidentification": "picking patients out of the table",
    "membership": "telling who was in the training set",
    "extraction": "copying the model",
    "attribute": "inferring sensitive values",
}


def choose(findings: Findings, limits: Limits) -> Findings:
    """One `choice` row: of those that fail the fewest limits, the most useful candidate.

    Models are ranked by AUROC, and tables without a model by information loss.
    """
    assumed = limits == Limits()
    applied = _WITHOUT_LIMITS if assumed else limits
    checks = list(check_limits(findings, applied))

    def failures(subject: Subject) -> list[Measure]:
        return [it for it in checks if _concerns(it, subject) and not it.details["met"]]

    costs = _costs(findings)
    strategy, model = best = min(costs, key=lambda it: (len(failures(it)), costs[it]))
    unmet = failures(best)
    name = f"strategy '{strategy}'" + (f" with model '{model}'" if model else "")
    bar = "the study's limits"
    if assumed:
        bar = f"the usual bar (k = {applied.k}{' and no membership leak' if model else ''})"
    summary = (
        f"Nothing tried meets {bar}; {name} comes closest."
        if unmet
        else f"The least costly way to meet {bar} is {name}."
    )
    details = {
        "summary": summary,
        "met": not unmet,
        "limits_assumed": assumed,
        "caveat": _caveat(findings, best),
        "unmet": [check.details["summary"] for check in unmet],
        "advice": list(dict.fromkeys(_REMEDIES[check.metric] for check in unmet)),
    }
    row = Measure(
        "choice", "unmet_limits", len(unmet), strategy=strategy, model=model, details=details
    )
    return Findings((row,))


def _caveat(findings: Findings, subject: Subject) -> str:
    """Meeting the limits is not the same as being safe, so say what the choice leaves open."""
    open_risks = [
        _OPEN_RISKS[verdict.analysis]
        for verdict in findings.verdicts
        if _concerns(verdict, subject) and verdict.outcome != "not_detected"
    ]
    return f"It does not rule out {', nor '.join(open_risks)}." if open_risks else ""


def _concerns(finding: Measure | Verdict, subject: Subject) -> bool:
    return (finding.strategy, finding.model) in (subject, (subject[0], None))


def _costs(findings: Findings) -> dict[Subject, float]:
    subjects = [(it.strategy, it.model) for it in findings.verdicts if it.strategy != SOURCE]
    models = [subject for subject in subjects if subject[1]]
    if models:
        return {it: 1 - (headline(findings, it, "utility", "auroc") or 0) for it in models}
    return {it: headline(findings, it, "reidentification", "loss") or 0 for it in subjects}
