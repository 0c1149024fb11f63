"""Booster files: read as they were saved, or refused before they can crash the process."""

import json
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cohortveil.errors import InputError
from cohortveil.learn.external.adapt import adapt
from cohortveil.outcomes.binary import Binary
from tests.conftest import binary_truth

random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"lab": random.normal(size=600), "ward": pd.Categorical(random.choice(list("abc"), 600))}
)
LABELS = (random.logistic(size=600) < TABLE.lab + (TABLE.ward == "b")).to_numpy()


@pytest.fixture(scope="module")
def lightgbm_model():
    classifier = pytest.importorskip("lightgbm").LGBMClassifier
    return classifier(n_estimators=8, num_leaves=5, learning_rate=0.3, verbose=-1).fit(
        TABLE, LABELS
    )


@pytest.mark.parametrize("form", ["wrapper", "booster", "file", "windows file"])
def test_lightgbm_predicts_and_refits_as_itself(form, lightgbm_model, tmp_path):
    given = lightgbm_model if form == "wrapper" else lightgbm_model.booster_
    if "file" in form:
        text, given = given.model_to_string(), tmp_path / "model.txt"
        given.write_text(text, newline="\r\n" if "windows" in form else "\n")
    model, expected = adapt(given, Binary(column="y")), lightgbm_model.predict_proba(TABLE)[:, 1]
    assert (model.columns, model.categories) == (("lab", "ward"), {"ward": ["a", "b", "c"]})
    np.testing.assert_allclose(model.risks(TABLE), expected)
    np.testing.assert_allclose(model.refitted(TABLE, binary_truth(LABELS), 0)(TABLE), expected)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        (r"left_child=-?\d+", "left_child=99999"),
        (r"left_child=-?\d+", "left_child=0"),
        (r"split_feature=\d+", "split_feature=7"),
        (r"num_leaves=\d+", "num_leaves=50"),
        (r"threshold=\S+", "threshold=x"),
        (r"(?s)Tree=3.*", ""),
    ],
)
def test_a_damaged_lightgbm_file_is_refused(pattern, damage, lightgbm_model, tmp_path):
    text = lightgbm_model.booster_.model_to_string()
    (tmp_path / "model.txt").write_text(re.sub(pattern, damage, text, count=1))
    with pytest.raises(InputError, match=r"model\.txt is"):
        adapt(tmp_path / "model.txt", Binary(column="y"))


@pytest.mark.parametrize("key", ["left_children", "right_children", "split_indices"])
@pytest.mark.parametrize("index", [10**8, -7])
def test_an_xgboost_index_out_of_range_is_refused(key, index, tmp_path):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2).fit(TABLE[["lab"]], LABELS)
    stored = json.loads(model.get_booster().save_raw("json"))
    stored["learner"]["gradient_booster"]["model"]["trees"][1][key][0] = index
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged"):
        adapt(tmp_path / "model.json", Binary(column="y"))


def test_a_binary_xgboost_file_with_a_bad_child_is_refused(tmp_path):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=1).fit(TABLE[["lab"]], LABELS)
    stored = model.get_booster().save_raw("ubj")
    first = stored.index(b"left_children[$l#L") + len(b"left_children[$l#L") + 8
    stored[first : first + 4] = (10**8).to_bytes(4, "big")
    (tmp_path / "model.ubj").write_bytes(stored)
    with pytest.raises(InputError, match=r"model\.ubj is"):
        adapt(tmp_path / "model.ubj", Binary(column="y"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "converted"), [("it's.pkl", ".skops"), ("net.pt", ".onnx")])
def test_the_lines_in_a_pickles_refusal_convert_it(name, converted, tmp_path):
    if converted == ".onnx":
        torch, _ = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
        torch.save(torch.nn.Linear(2, 1), tmp_path / name)
    else:
        joblib.dump(LogisticRegression().fit(np.eye(2), [0, 1]), tmp_path / name)
    with pytest.raises(InputError) as refusal:
        adapt(tmp_path / name, Binary(column="y"))
    exec(str(refusal.value).split("\n\n")[1], {})
    model = adapt((tmp_path / name).with_suffix(converted), Binary(column="y"))
    assert model.risks(TABLE.assign(ward=1.0)).shape == (600,)
