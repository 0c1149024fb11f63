"""Every metric that a result can hold: its format, and which direction is the better one."""

import math
from typing import Literal, NamedTuple

Format = Literal["count", "decimal", "signed", "percent", "brief", "seconds", "megabytes"]

# A name after + is better when higher, and after - when lower. Others have no better direction.
_METRICS: dict[str, dict[Format, str]] = {
    "reidentification": {
        "count": """records classes patients +released_records -suppressed_records +smallest_class
            -suppressed_patients -discernibility -singled_out_by_quasi -singled_out_patients
            -singled_out_records +distinct_l -homogeneous_classes +check targets -matches
            -correct_matches false_matches -population_uniques_pitman -population_uniques_zayatz
            +smallest_combination -regrouped_patients repeat_patients""",
        "percent": """-suppression_rate -prosecutor_average -prosecutor_highest -records_at_risk
            +coverage_k5 +coverage_k10 +coverage_k20 -journalist_highest -journalist_average
            -journalist_records_at_risk -marketer -cumulative_classes -cumulative_records
            -singled_out_share -risk_without -risk_added -population_uniques_pitman_share
            -population_uniques_zayatz_share""",
        "decimal": "-loss -t",
        "brief": "+entropy_l -expected_correct +bits",
        "signed": "standardized_difference",
    },
    "fidelity": {
        "count": "count_before count_after +compared_terms",
        "percent": """share_before share_after -lost_share +overlap +mean_overlap +worst_overlap
            -worst_loss -further_loss""",
        "brief": """mean_before mean_after sd_before sd_after odds_ratio_before odds_ratio_after
            hazard_ratio_before hazard_ratio_after difference_before difference_after""",
        "signed": "standardized_difference",
    },
    "synthesis": {
        "count": "rows",
        "percent": "-pair_distance -column_distance -pooled -shortfall -unfit",
        "decimal": "+model_auroc -attack_auroc",
        "brief": "-planned_epsilon",
    },
    "counts": {
        "count": "cells bound",
        "brief": "-error",
        "percent": "+clear_share +coverage -shortfall -unfit",
    },
    "disclosure": {"count": "-disclosed_patients -disclosing_classes"},
    "utility": {
        "decimal": """+auroc +auprc +accuracy +f1 -brier -log_loss -ece +net_benefit
            implausible_skill +c_index +r2 calibration_slope""",
        "percent": "mean_risk prevalence reliability",
        "signed": "+auroc_change -brier_change +c_index_change +r2_change",
        "brief": """-rmse -mean_absolute_error -mean_absolute_error_change mean_prediction
            mean_outcome observed_mean calibration_intercept""",
        "count": "-constant -useless",
    },
    "privacy": {
        "brief": """-epsilon -delta -sgd_epsilon -group_epsilon -total_epsilon -epsilon_lower_bound
            noise""",
        "count": "steps",
    },
    "membership": {
        "decimal": """-auroc -advantage -accuracy -auroc_bound -median_auroc -median_advantage
            -label_auroc""",
        "percent": "-tpr_at_1pct -tpr_at_0.1pct -precision -roc -roc_bound -tpr_bound",
        "count": """labels_tested -labels_shortlisted -labels_confirmed -screen_sensitivity
            groups_examined -groups_exposed -groups_too_small reference_models""",
    },
    "contents": {"count": "-stored_rows -rare_categories -small_leaves"},
    "extraction": {
        "decimal": """-correlation +mae auroc accuracy f1 brier victim_auroc victim_accuracy
            victim_f1 victim_brier -sweep_correlation control_correlation -copy_membership_auroc""",
        "percent": "-agreement -flags_found -sweep_agreement",
        "count": "+queries_to_copy",
    },
    "attribute": {
        "signed": "-gain member_gain nonmember_gain control_gain",
        "decimal": "imputation_accuracy",
    },
    "cost": {"seconds": "-seconds -seconds_per_step", "megabytes": "-peak_memory"},
    "choice": {"count": "-unmet_limits"},
}


class Skill(NamedTuple):
    """Levels of a metric by which models are compared."""

    name: str
    guessing: float
    barely: float
    clearly: float
    implausibly: float


SKILLS = {
    "auroc": Skill("AUROC", 0.5, 0.52, 0.55, 0.95),
    "c_index": Skill("C-index", 0.5, 0.52, 0.55, 0.95),
    "r2": Skill("R²", 0.0, 0.005, 0.02, 0.9),
}


class Metric(NamedTuple):
    format: Format
    direction: int

    def cost(self, value: float | None) -> float:
        """Lower is better, and a figure that is missing is the worst."""
        return math.inf if value is None else -self.direction * value


METRICS = {
    (analysis, name.lstrip("+-")): Metric(format, {"+": 1, "-": -1}.get(name[0], 0))
    for analysis, formats in _METRICS.items()
    for format, names in formats.items()
    for name in names.split()
}
