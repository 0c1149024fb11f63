import polars as pl
import simple_icd_10
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cohortveil.data.demo import SYNTHETIC_STUDY, synthetic_records


def test_the_seed_decides_the_records():
    assert synthetic_records(500, 1).equals(synthetic_records(500, 1))
    assert not synthetic_records(500, 1).equals(synthetic_records(500, 2))
    assert synthetic_records(1).height == 1


def test_it_has_the_shape_of_a_hospitals_records(load):
    records = synthetic_records()
    cohort = load(
        records, SYNTHETIC_STUDY["columns"], SYNTHETIC_STUDY["outcome"], patient="patient_id"
    )
    assert len(cohort) == 100_000 > 2 * cohort.patient_count
    assert set(records["visit_date"].dt.year()) == set(range(2016, 2023))
    assert all(map(simple_icd_10.is_valid_item, records["diagnosis"].unique()))
    frequency = records["diagnosis"].unique_counts()
    assert (frequency <= 5).sum() > 1000
    assert frequency.max() > 3000
    assert records.select(pl.col("sex").n_unique().over("patient_id").max()).item() == 1
    assert 0.045 < cohort.labels.mean() < 0.055


def test_its_outcome_can_be_learned():
    records = synthetic_records(10_000)
    inputs = records["department", "visit_type"].to_dummies().with_columns(records["age"] / 50)
    outcome = records["readmitted"]
    model = LogisticRegression().fit(inputs[:5000], outcome[:5000])
    assert roc_auc_score(outcome[5000:], model.decision_function(inputs[5000:])) > 0.7
