"""Each kind of model must score a file's records exactly as it scores its owner's data frame."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError
from cohortveil.learn.external.adapt import adapt
from cohortveil.learn.external.cells import Verbatim, read_cells
from cohortveil.learn.external.model import checked_risks
from cohortveil.outcomes.binary import Binary
from tests.conftest import binary_truth

TEXT, NUMBERS = ["code", "zip", "a1c"], ["age", "lab"]
INPUTS = [*TEXT, *NUMBERS]
TYPES = {"code": "icd10", "zip": "zip", "a1c": "category", "age": "age", "lab": "number"}
OUTCOME = Binary(column="y", blank="drop")
MEMBERS = np.arange(600) < 300


@pytest.fixture(scope="module")
def frame():
    """Cells that a cohort changes: spellings of a code, leading zeros, markers and high ages."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "code": random.choice(["E11.9", "e119", "I10", "?", " J45"], 600),
            "zip": random.choice(["02139", "10001"], 600),
            "a1c": random.choice(["None", "Norm", ">8"], 600),
            "age": random.integers(80, 100, 600),
            "lab": random.normal(size=600).round(2),
        },
        index=random.permutation(600),
    )
    risk = expit(2 * (frame.code == "e119") - (frame.a1c == "None") + (frame.age - 93) / 4)
    return frame.assign(y=(random.random(600) < risk).astype(int))


@pytest.fixture
def csv(frame, tmp_path):
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def cells_for(external, data, columns=INPUTS):
    source = Source(missing=("?",))
    return read_cells(external, external.columns or columns, MEMBERS, source, data, OUTCOME)


def risks_of(model, data, columns=INPUTS):
    external = adapt(model, Binary(column="y"))
    return checked_risks(external.risks, cells_for(external, data, columns))


def pipeline(classifier, *before_encoder, **encoder):
    text = make_pipeline(*before_encoder, OneHotEncoder(sparse_output=False, **encoder))
    return make_pipeline(
        make_column_transformer((text, TEXT), (StandardScaler(), NUMBERS)), classifier
    )


def fitted(model, inputs, frame):
    return model.fit(inputs[MEMBERS], frame.y[MEMBERS])


READINGS = {
    "verbatim": lambda frame, csv: frame[INPUTS],
    "pandas' defaults": lambda frame, csv: pd.read_csv(csv)[INPUTS],
    "marker as missing": lambda frame, csv: pd.read_csv(csv, na_values="?")[INPUTS],
}


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("imputer", [(), (SimpleImputer(strategy="most_frequent"),)])
def test_pipeline_gets_the_cells_it_was_trained_on(frame, csv, reading, imputer):
    inputs = READINGS[reading](frame, csv)
    model = fitted(pipeline(LogisticRegression(), *imputer), inputs, frame)
    plain = inputs.assign(y=frame.y.to_numpy())
    plain.to_parquet(csv.with_suffix(".parquet"))
    for data in (csv, csv.with_suffix(".parquet"), plain, pl.from_pandas(plain)):
        assert risks_of(model, data) == pytest.approx(model.predict_proba(inputs)[:, 1])


@pytest.mark.parametrize("reading", READINGS)
def test_categorical_xgboost_as_wrapper_booster_and_file(frame, csv, reading, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    plain = READINGS[reading](frame, csv).assign(y=frame.y.to_numpy())
    inputs = plain[INPUTS].astype(dict.fromkeys(TEXT, "category"))
    model = fitted(xgboost.XGBClassifier(n_estimators=5, enable_categorical=True), inputs, frame)
    model.save_model(tmp_path / "model.json")
    for given in (model, model.get_booster(), tmp_path / "model.json"):
        for data in (csv, plain, inputs.assign(y=plain.y)):
            assert risks_of(given, data) == pytest.approx(model.predict_proba(inputs)[:, 1])


def test_xgboost_with_korean_categories(frame, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    frame = frame.assign(a1c=frame.a1c.map({"None": "내과", "Norm": "외과", ">8": "소아과"}))
    frame.to_csv(tmp_path / "table.csv", index=False)
    inputs = frame[["a1c", "age"]].astype({"a1c": "category"})
    model = fitted(xgboost.XGBClassifier(n_estimators=5, enable_categorical=True), inputs, frame)
    expected = model.predict_proba(inputs)[:, 1]
    assert risks_of(model, tmp_path / "table.csv") == pytest.approx(expected)


def test_xgboost_file_gives_up_its_depth_and_learning_rate(frame, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=7, max_depth=3, learning_rate=0.05)
    fitted(model, frame[NUMBERS], frame).save_model(tmp_path / "model.json")
    saved, live = (
        adapt(tmp_path / "model.json", Binary(column="y")),
        adapt(model, Binary(column="y")),
    )
    assert (saved.guessed_recipe, live.guessed_recipe) == (True, False)
    for external in (saved, live):
        again = external.refitted(
            frame[NUMBERS][MEMBERS], binary_truth(frame.y.to_numpy()[MEMBERS] == 1), 0
        )
        expected = model.predict_proba(frame[NUMBERS])[:, 1]
        assert again(frame[NUMBERS]) == pytest.approx(expected, abs=1e-4)


def test_early_stopped_xgboost_predicts_with_its_best_trees(frame, csv, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    inputs, model = frame[NUMBERS], xgboost.XGBClassifier(early_stopping_rounds=5)
    checked = [(inputs[~MEMBERS], frame.y[~MEMBERS])]
    model.fit(inputs[MEMBERS], frame.y[MEMBERS], eval_set=checked, verbose=False)
    model.save_model(tmp_path / "model.ubj")
    for given in (model, tmp_path / "model.ubj"):
        assert risks_of(given, csv) == pytest.approx(model.predict_proba(inputs)[:, 1])


@pytest.mark.parametrize("kind", ["ensemble", "boosting"])
def test_skops_file_with_trees(frame, csv, tmp_path, kind):
    inputs, model = frame[INPUTS], pipeline(RandomForestClassifier(5))
    if kind == "boosting":
        inputs = inputs.astype(dict.fromkeys(TEXT, "category"))
        model = HistGradientBoostingClassifier(max_iter=5)
    skops.io.dump(fitted(model, inputs, frame), tmp_path / "model.skops")
    expected = model.predict_proba(inputs)[:, 1]
    assert risks_of(tmp_path / "model.skops", csv) == pytest.approx(expected)


def test_skops_file_with_an_unknown_type_is_not_loaded(frame, tmp_path):
    model = make_pipeline(FunctionTransformer(pd.DataFrame.abs), LogisticRegression())
    skops.io.dump(fitted(model, frame[NUMBERS], frame), tmp_path / "model.skops")
    with pytest.raises(InputError, match=r"could run code: pandas"):
        adapt(tmp_path / "model.skops", Binary(column="y"))


def test_skops_file_with_a_damaged_tree_is_refused(frame, tmp_path):
    model = fitted(RandomForestClassifier(2), frame[NUMBERS], frame)
    model[1].tree_.feature[0] = len(NUMBERS)
    skops.io.dump(model, tmp_path / "model.skops")
    with pytest.raises(InputError, match="damaged"):
        adapt(tmp_path / "model.skops", Binary(column="y"))


def empty_zip():
    buffer = io.BytesIO()
    zipfile.ZipFile(buffer, "w").close()
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.pkl", pickle.dumps({}), "is a pickle"),
        ("model.joblib", pickle.dumps({}), "is a pickle"),
        ("model.skops", pickle.dumps({}), "not a skops file"),
        ("model.skops", empty_zip(), "not a skops file"),
        ("model.onnx", b"text", "not an ONNX model"),
        ("model.json", b"{}", "not a model saved by XGBoost"),
        ("model.json", b"", "not a model saved by XGBoost"),
        ("model.txt", b"", "not a model saved by LightGBM"),
        ("model.bin", b"", "must end in"),
    ],
)
def test_unusable_files_are_refused(tmp_path, name, content, message):
    if extra := {"model.onnx": "onnxruntime", "model.json": "xgboost", "model.txt": "lightgbm"}.get(
        name
    ):
        pytest.importorskip(extra)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        adapt(tmp_path / name, Binary(column="y"))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("named", [True, False])
def test_onnx_file(frame, tmp_path, zipmap, named):
    pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx")
    frame = frame.assign(a1c=frame.a1c.replace("None", np.nan)).astype(
        dict.fromkeys(NUMBERS, np.float32)
    )
    frame.to_csv(tmp_path / "table.csv", index=False)
    inputs = frame[INPUTS] if named else frame[NUMBERS].to_numpy()
    model = fitted(pipeline(LogisticRegression()) if named else LogisticRegression(), inputs, frame)
    graph = skl2onnx.to_onnx(model, inputs[:1], options={"zipmap": zipmap})
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    risks = risks_of(tmp_path / "model.onnx", tmp_path / "table.csv", NUMBERS)
    assert risks == pytest.approx(model.predict_proba(inputs)[:, 1], abs=1e-5)


@pytest.mark.parametrize("ending", ["logit", "probability", "two logits", "two probabilities"])
def test_torch_module_in_any_usual_form(frame, csv, ending):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    two = ending.startswith("two")
    linear = torch.nn.Linear(2, 1 + two)
    linear.weight.data /= 20
    squash = torch.nn.Softmax(1) if two else torch.nn.Sigmoid()
    last = squash if "probabilit" in ending else torch.nn.Identity()
    module = torch.nn.Sequential(torch.nn.Dropout(), linear, last)
    expected = squash(linear(torch.tensor(frame[NUMBERS].to_numpy(np.float32))))[:, -1]
    assert risks_of(module, csv, NUMBERS) == pytest.approx(expected.detach().numpy(), abs=1e-5)
    assert module.training


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_queries_keep_each_records_own_cells(frame, convert):
    data = convert(frame.assign(y=frame.y.where(np.arange(600) != 7)))
    columns = {name: Column(role="feature", type=kind) for name, kind in TYPES.items()}
    cohort = load_cohort(Source(missing=("?",)), columns, OUTCOME, data)
    verbatim = Verbatim.of(cohort, cells_for(adapt(len, Binary(column="y")), data))
    rows = np.arange(599)[::-1]
    queries = verbatim.cohort.take(rows)
    norm = cohort.fields["a1c"].values.index_of("Norm")
    cells = verbatim.cells(queries.with_codes({"a1c": np.full(599, norm)}))
    expected = frame.drop(frame.index[7]).iloc[rows][INPUTS].assign(a1c="Norm")
    assert type(cells) is type(data)
    assert {name: list(cells[name]) for name in cells.columns} == expected.to_dict("list")


def test_function_gets_a_typed_files_own_types(frame, tmp_path):
    frame = frame.assign(day=pd.Timestamp("2020-02-29")).reset_index(drop=True)
    frame.to_parquet(tmp_path / "table.parquet")
    columns = ["zip", "a1c", "age", "lab", "day"]
    cells = cells_for(adapt(len, Binary(column="y")), tmp_path / "table.parquet", columns)
    pd.testing.assert_frame_equal(cells, frame[columns])


def test_refit_is_seeded_and_passes_categories_that_it_never_saw(frame):
    external = adapt(
        fitted(pipeline(RandomForestClassifier(3)), frame[INPUTS], frame), Binary(column="y")
    )
    part = frame[frame.code != "I10"]
    first, second, other = (
        external.refitted(part[INPUTS], binary_truth(part.y.to_numpy() == 1), seed)(frame[INPUTS])
        for seed in (1, 1, 2)
    )
    assert list(first) == list(second) != list(other)


def test_search_is_audited_as_its_best_model(frame, csv):
    search = fitted(GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}), frame[NUMBERS], frame)
    assert risks_of(search, csv) == pytest.approx(search.predict_proba(frame[NUMBERS])[:, 1])


def test_frozen_parts_are_never_refitted(frame):
    frozen = FrozenEstimator(fitted(LogisticRegression(), frame[NUMBERS], frame))
    assert adapt(frozen, Binary(column="y")).refit is None
    assert adapt(make_pipeline(frozen), Binary(column="y")).refit is None


def test_named_classes_follow_the_outcomes_positive_values(frame):
    model = LogisticRegression().fit(frame[NUMBERS], np.where(frame.y, "<30", "NO"))
    risks = adapt(model, Binary(column="y", positive="<30")).risks(frame[NUMBERS])
    assert risks == pytest.approx(model.predict_proba(frame[NUMBERS])[:, 0])
    with pytest.raises(InputError, match="classes"):
        adapt(model, Binary(column="y", positive="yes")).risks(frame[NUMBERS])


def test_model_trained_on_other_spellings_is_refused(frame, csv):
    inputs = frame[INPUTS].assign(code=frame.code.str[:2])
    model = fitted(pipeline(LogisticRegression(), handle_unknown="ignore"), inputs, frame)
    with pytest.raises(InputError, match=r"column 'code'.*never learned"):
        risks_of(model, csv)


def test_model_without_its_encoding_is_refused(frame, csv):
    xgboost = pytest.importorskip("xgboost")
    one_hot = fitted(xgboost.XGBClassifier(n_estimators=2), pd.get_dummies(frame.zip), frame)
    with pytest.raises(InputError, match="lacks 2 of the model's 2") as caught:
        risks_of(one_hot, csv)
    assert "02139" not in str(caught.value)
    codes = frame[["a1c"]].apply(lambda column: pd.factorize(column)[0])
    with pytest.raises(InputError, match="'a1c' is not numeric"):
        risks_of(fitted(xgboost.XGBClassifier(n_estimators=2), codes, frame), csv)


def quote_a_cell(cells):
    raise ValueError(cells.code[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(), "not fitted"),
        (LinearSVC().fit([[0], [1]], [0, 1]), "no predict_proba"),
        (LogisticRegression().fit([[0], [1]], [0, 1]), "takes 1 unnamed inputs"),
        (LogisticRegression().fit(np.eye(5), [0, 1, 0, 1, 0]), "'code' is not numeric"),
        (lambda cells: cells.age, "from 0 to 1"),
        (lambda cells: np.full(len(cells), np.nan), "from 0 to 1"),
        (lambda cells: [0.5], "for each record"),
        (3, "must be a fitted"),
    ],
)
def test_unusable_models_are_refused(csv, model, message):
    with pytest.raises(InputError, match=message):
        risks_of(model, csv)


def test_a_models_own_error_is_not_repeated(frame):
    with pytest.raises(InputError, match="raised ValueError") as caught:
        risks_of(quote_a_cell, frame.assign(code="Z99.1"))
    assert "Z99" not in str(caught.value)
    assert caught.value.__suppress_context__
