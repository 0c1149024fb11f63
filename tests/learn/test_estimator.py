import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cohortveil.errors import InputError
from cohortveil.learn.estimator import PrivateClassifier
from tests.learn.tables import records

TABLE = records(4000)
ABOUT_4000 = pytest.approx(4000, rel=0.2)  # the count is noisy, and the records are 6,000
X, Y = TABLE.drop("died"), TABLE["died"].to_numpy()


def test_every_kind_of_frame_gives_the_same_model():
    pytest.importorskip("pyarrow")
    shuffled_index = X.to_pandas().set_index(np.arange(len(X))[::-1])
    estimator = PrivateClassifier(patient="patient", random_state=0)
    risks = [
        clone(estimator).fit(frame, Y).predict_proba(frame)
        for frame in (X, shuffled_index, X.to_arrow())
    ]
    assert roc_auc_score(Y, risks[0][:, 1]) > 0.7
    for other in risks[1:]:
        np.testing.assert_array_equal(risks[0], other)


def test_the_patient_column_is_the_unit_and_never_an_input():
    estimator = PrivateClassifier(
        0.5, patient="patient", columns={"code": {"type": "icd10"}}, classes=("alive", "died")
    )
    estimator.fit(X, np.where(Y, "died", "alive"))
    assert (estimator.guarantee_.units, estimator.guarantee_.unit) == (ABOUT_4000, "patient")
    assert estimator.guarantee_.epsilon <= 0.5
    assert [column.type for column in estimator.model_.columns.values()] == [
        "number", "number", "category", "icd10",
    ]  # fmt: skip
    assert set(estimator.predict(X.drop("patient"))) <= {"alive", "died"}


def test_pipelines_and_cross_validation():
    in_decades = FunctionTransformer(lambda frame: frame.with_columns(pl.col("age") / 10))
    pipeline = make_pipeline(in_decades, PrivateClassifier(2, patient="patient", random_state=0))
    scores = cross_val_score(
        pipeline, X, Y, groups=X["patient"], cv=GroupKFold(2), scoring="roc_auc"
    )
    assert scores.min() > 0.68


def test_arrays_with_groups():
    array = X["age", "lab"].to_numpy()
    estimator = PrivateClassifier(settings={"epochs": 130}).fit(array, Y, groups=X["patient"])
    assert (estimator.guarantee_.units, estimator.guarantee_.mechanism("dp-sgd").steps) == (
        ABOUT_4000,
        130,
    )
    assert estimator.predict_proba(array).sum(axis=1) == pytest.approx(1)
    with pytest.raises(InputError, match="expecting 2 features"):
        estimator.predict(array[:, :1])


def test_one_patients_text_in_an_array_of_objects_changes_no_columns_type():
    array = X["age", "lab", "ward"].to_numpy()
    odd = array.copy()
    odd[0, 1] = "<0.1"
    usual, other = (PrivateClassifier(2, random_state=0).fit(it, Y) for it in (array, odd))
    assert usual.model_.inputs == other.model_.inputs
    assert roc_auc_score(Y, other.predict_proba(odd)[:, 1]) > 0.72


def test_a_frames_model_takes_arrays_and_settings_in_any_case():
    frame = X.with_columns(stay=pl.duration(days="age"))
    columns = {"CODE": {"type": "icd10"}}
    estimator = PrivateClassifier(patient="Patient", columns=columns).fit(frame, Y)
    read = estimator.model_.columns
    assert list(read) == ["age", "lab", "ward", "code", "stay"]
    assert (read["code"].type, read["stay"].type) == ("icd10", "number")
    estimator = PrivateClassifier(patient="patient", random_state=np.random.RandomState(0))
    risks = estimator.fit(X, Y).predict_proba(X)
    np.testing.assert_array_equal(estimator.predict_proba(X.to_numpy()), risks)
    assert estimator.predict(X[:0]).shape == (0,)


def test_one_patients_comma_cannot_rescale_the_others_numbers():
    frame = pl.DataFrame({"gravity": ["1,5", "1.010", "1.025"]})
    with pytest.raises(InputError, match="expected a number"):
        PrivateClassifier(columns={"gravity": {"type": "number"}}).fit(frame, [0, 0, 1])


def test_misuse():
    with pytest.raises(InputError, match="y has one class"):
        PrivateClassifier().fit(X, 0 * Y)
    with pytest.raises(NotFittedError):
        PrivateClassifier().predict(X)
    with pytest.raises(InputError, match="binary"):
        PrivateClassifier().fit(X, np.arange(len(X)) % 3)
    with pytest.raises(InputError, match="patiant"):
        PrivateClassifier(patient="patiant").fit(X, Y)


def test_one_cell_of_a_list_adds_no_input():
    rows = X["age", "lab"][:600].fill_nan(7.4).rows()
    inputs = [
        PrivateClassifier().fit([(odd, 7.4), *rows[1:]], Y[:600]).model_.inputs
        for odd in (50, None, "hemolysed")
    ]
    assert inputs[0] == inputs[1] == inputs[2]


def test_one_patients_date_settles_no_order():
    frame = pl.DataFrame({"seen": ["13/01/2019", *["03/04/2019"] * 9]})
    with pytest.raises(InputError, match="date_order"):
        PrivateClassifier(columns={"seen": {"type": "date"}}).fit(frame, [0, 1] * 5)


@pytest.mark.parametrize("rare", ["Zanzibar fever", 7])
def test_labels_are_never_taken_from_the_patients(rare):
    frame, y = X[:300], np.array([rare, *[type(rare)(0)] * 299])
    with pytest.raises(InputError, match="classes=") as error:
        PrivateClassifier().fit(frame, y)
    assert str(rare) not in str(error.value)
    assert PrivateClassifier(classes=(rare, y[1])).fit(frame, y).classes_.tolist() == [rare, y[1]]
    assert set(PrivateClassifier(None).fit(frame, y).classes_) == {rare, y[1]}


def test_one_patients_spelling_of_a_label_does_not_show():
    flags = Y[:300].astype(bool)
    for y in (flags.tolist(), [1.0, *flags[1:].tolist()]):
        assert repr(PrivateClassifier().fit(X[:300], y).classes_.tolist()) == "[0, 1]"
    assert PrivateClassifier().fit(X[:300], flags).classes_.dtype == bool


@pytest.mark.parametrize("seed", [0, np.random.RandomState(0)])
def test_a_seeded_classifier_claims_no_guarantee(seed):
    copy = pickle.loads(pickle.dumps(PrivateClassifier(random_state=seed).fit(X[:300], Y[:300])))
    assert (copy.guarantee_, copy.model_.guarantee) == (None, None)
