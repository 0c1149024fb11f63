"""What a model stores of its members, for every way of handing one over."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree
from sklearn import ensemble, neighbors, preprocessing, svm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import cohortveil
from cohortveil.attacks.contents import search_contents
from cohortveil.learn.external.adapt import adapt

pytestmark = pytest.mark.filterwarnings("ignore")
NUMBERS = ["age", "a", "b", "c"]
STUDY = {
    "study": {"bootstrap": 20},
    "data": {"patient": "id"},
    "columns": {name: {"role": "feature", "type": "number"} for name in NUMBERS},
    "outcome": {"column": "y"},
    "risk": {"query_budgets": [], "reference_models": 2},
    "limits": {"membership_auroc": 0.9},
}
Scaler = preprocessing.StandardScaler


def make_table(count):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(50, 10, (count, 3)).round(1), columns=NUMBERS[1:])
    towns = random.choice(["Ely", "Bath", "York"], count).astype(object)
    towns[:14] = "Wick"  # seven patients
    return table.assign(
        age=random.integers(20, 90, count),
        id=np.arange(count) // 2,
        town=towns,
        zip=np.where(towns == "Wick", 99501, 10001),
        y=(random.logistic(size=count) < (table.a - 50) / 8).astype(int),
    )


MEMBERS = make_table(1200)


def found(model, columns=NUMBERS, table=MEMBERS):
    def inspect(orders, search):
        cells = {name: table[name].array[orders(place)] for place, name in enumerate(columns)}
        adapt(model, ["1"]).inspect(pd.DataFrame(cells), search)

    counts = search_contents(inspect, table.id.to_numpy())
    return {key: it for key, it in counts.items() if it and key != "columns"}


def fitted(*steps, columns=NUMBERS):
    return make_pipeline(*steps).fit(MEMBERS[columns], MEMBERS.y)


class Prototypes(ClassifierMixin, BaseEstimator):
    """Keeps some rows under a name and in a form that no library uses."""

    def fit(self, X, y):
        self.classes_, self.kept_ = np.array([0, 1]), np.asarray(X)[5:45].tolist()
        return self

    def predict(self, X):
        return np.zeros(len(X))

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ((KNNImputer(), LogisticRegression()), 1200),
        ((Scaler(), neighbors.KNeighborsClassifier(200)), 1200),
        ((preprocessing.QuantileTransformer(), PCA(3), Prototypes()), 40),
        ((Scaler(), Nystroem(n_components=30), LogisticRegression()), 30),
        ((Scaler(), CalibratedClassifierCV(make_pipeline(PCA(), Prototypes()))), 40),
        ((ensemble.BaggingClassifier(Prototypes(), 2, bootstrap=False, max_features=3),), 40),
    ],
)
def test_stored_rows_are_counted_behind_any_step(steps, rows):
    assert found(fitted(*steps)) == {"stored_rows": rows}


class Keeping:
    def __init__(self, kept, predict=None):
        self.kept, self.answer = kept, predict

    def predict_proba(self, cells):
        return self.answer(self.kept, cells) if self.answer else np.full(len(cells), 0.5)


SOME = MEMBERS[100:300]


@pytest.mark.parametrize(
    "kept",
    [
        neighbors.BallTree(SOME[NUMBERS].to_numpy(copy=True)),
        cKDTree(SOME[NUMBERS]),
        SOME[["y", "town", *NUMBERS[::-1]]],
        SOME[[*NUMBERS, "y"]].to_numpy(),
        SOME[["a", "b", "c"]].to_numpy(np.float32),
        SOME.to_dict("records"),
        SOME.to_dict("list"),
        SOME.to_records(),
        {tuple(row): 1 for row in SOME[NUMBERS].to_numpy()},
    ],
)
def test_rows_are_found_in_any_container_and_beside_other_columns(kept):
    assert found(Keeping(kept))["stored_rows"] == 200


def test_a_part_that_cannot_be_read_is_not_taken_for_an_empty_one():
    assert found(Keeping(sqlite3.connect(":memory:"))) == {"gap": "unread"}


@pytest.mark.parametrize(
    ("kept", "column"),
    [
        ({"town=Bath": 0, "town=Wick": 1, "town=Ely": 2}, "town"),
        (np.array(["x0.Bath", "x0.Wick"]), "town"),
        (MEMBERS.groupby("town").y.mean(), "town"),
        ({10001: 0.1, 20002: 0.2, 99501: 0.9}, "zip"),
        ({"bath": 0, "wick": 1, "north": 2}, "places"),
    ],
)
def test_categories_are_found_however_they_are_spelled(kept, column):
    table = MEMBERS.assign(places=MEMBERS.town + " north")
    table.loc[1000:, "zip"] = 20002
    assert found(Keeping(kept), [column], table) == {"rare_categories": 1}


def test_boosters_are_read_inside_other_objects_and_with_other_attributes():
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    for kind in ("gbtree", "dart"):
        model = xgboost.XGBClassifier(n_estimators=5, booster=kind).fit(MEMBERS[NUMBERS], MEMBERS.y)
        expected = {"small_leaves": small_leaves(model.apply(MEMBERS[NUMBERS]))}
        inside = Keeping(model.get_booster(), lambda it, cells: it.predict(xgboost.DMatrix(cells)))
        assert found(model) == found(inside) == expected
    model.X_train = SOME
    assert found(model)["stored_rows"] == 200
    assert found(Keeping(model.get_booster())) == {"gap": "unread"}
    assert found(fitted(xgboost.XGBClassifier(n_estimators=2, booster="gblinear"))) == {}
    settings = {"objective": "binary", "min_data_in_leaf": 2, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(MEMBERS[NUMBERS], MEMBERS.y), 3)
    assert found(Keeping(booster, lambda it, cells: it.predict(cells)))["small_leaves"]


def test_support_vectors_are_rows():
    model = fitted(Scaler(), CalibratedClassifierCV(svm.SVC(), ensemble=False))
    vectors = model[-1].calibrated_classifiers_[0].estimator.support_vectors_
    assert found(model) == {"stored_rows": len(vectors)}


@pytest.mark.parametrize(
    "steps",
    [
        (SimpleImputer(strategy="median"), Scaler(), LogisticRegression()),
        (Scaler(), MLPClassifier((4, 4), max_iter=5)),
        (preprocessing.KBinsDiscretizer(4), LogisticRegression()),
        (ensemble.RandomForestClassifier(20, min_samples_leaf=40, oob_score=True),),
        (ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=30),),
        (ensemble.GradientBoostingClassifier(n_estimators=5, min_samples_leaf=30),),
    ],
)
def test_harmless_models_hold_nothing(steps):
    assert found(fitted(*steps)) == {}


def small_leaves(leaves):
    return sum((MEMBERS.id.groupby(tree).nunique() < 11).sum() for tree in leaves.T)


def test_leaves_count_patients_and_not_records():
    table = MEMBERS.assign(
        **{name: MEMBERS.groupby("id")[name].transform("first") for name in NUMBERS}
    )
    tree = DecisionTreeClassifier(min_samples_leaf=12).fit(table[NUMBERS], table.y)
    expected = small_leaves(tree.apply(table[NUMBERS])[:, None])
    assert found(tree, table=table) == {"small_leaves": expected}
    boosting = ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=12)
    assert found(boosting.fit(table[NUMBERS], table.y), table=table)["small_leaves"]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters_show_their_leaves_and_categories(library):
    module, table = pytest.importorskip(library), MEMBERS.astype({"town": "category"})
    columns = [*NUMBERS, "town"]
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=5, enable_categorical=True).fit(
            table[columns], table.y
        )
        leaves = model.apply(table[columns])
    else:
        model = module.LGBMClassifier(n_estimators=5, min_child_samples=3, verbose=-1)
        leaves = model.fit(table[columns], table.y).predict(table[columns], pred_leaf=True)
    expected = {"rare_categories": 1, "small_leaves": small_leaves(leaves)}
    assert found(model, columns, table) == found(make_pipeline(model), columns, table) == expected


@pytest.mark.parametrize("column", ["town", "zip"])
@pytest.mark.parametrize("encoder", ["OneHotEncoder", "OrdinalEncoder", "TargetEncoder"])
def test_a_category_of_seven_patients_and_fourteen_records(encoder, column):
    encode = make_column_transformer((getattr(preprocessing, encoder)(), [column]))
    model = fitted(encode, LogisticRegression(), columns=[column])
    assert found(model, [column]) == {"rare_categories": 1}


def test_a_function_is_searched_for_the_models_that_it_names_but_not_for_tables():
    nearest, line = fitted(neighbors.KNeighborsClassifier()), fitted(LogisticRegression())
    assert found(lambda cells: nearest.predict_proba(cells)) == {
        "stored_rows": 1200,
        "gap": "queries_only",
    }
    assert found(lambda cells: line.predict_proba(cells[MEMBERS[NUMBERS].columns])) == {
        "gap": "queries_only"
    }


def test_a_torch_module_that_scales_and_remembers():
    torch = pytest.importorskip("torch")

    class Remembering(torch.nn.Module):
        def __init__(self, rows):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
            self.register_buffer("memory", (rows - 50) / 10)

        def forward(self, batch):
            return -torch.cdist((batch - 50) / 10, self.memory).mean(dim=1) * self.weight

    rows = torch.tensor(MEMBERS[NUMBERS].to_numpy(), dtype=torch.float32)
    assert found(Remembering(rows[1000:1100])) == {"stored_rows": 100}
    assert found(torch.jit.trace(Remembering(rows), rows[:2]))["stored_rows"] == 1200

    class Embedded(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.ages = torch.nn.Embedding(100, 4)

        def forward(self, batch):
            return self.ages(batch[:, 0].long()).sum(dim=1)

    assert found(Embedded()) == {}
    assert found(torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.Linear(9, 1))) == {}


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (neighbors.KNeighborsClassifier(), "stored_rows"),
        (svm.SVC(probability=True), "stored_rows"),
        (ensemble.RandomForestClassifier(2), "small_leaves"),
        (ensemble.RandomForestClassifier(2, min_samples_leaf=40), None),
        (LogisticRegression(), None),
    ],
)
def test_onnx_graphs(last, kind, tmp_path):
    pytest.importorskip("onnxruntime")
    matrix = MEMBERS[NUMBERS].to_numpy(np.float32)
    graph = pytest.importorskip("skl2onnx").to_onnx(
        make_pipeline(Scaler(), last).fit(matrix, MEMBERS.y), matrix[:1]
    )
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    assert list(found(tmp_path / "model.onnx")) == ([kind] if kind else [])


def verdicts(results):
    return {verdict.analysis: verdict for verdict in results.verdicts}


def audit(study=STUDY, **given):
    table = make_table(2400).assign(member=lambda it: it.index < 1200, risk=lambda it: it.a / 100)
    table = table.join(pd.get_dummies(table.town, prefix="town", dtype=int))
    if fit := given.pop("fit", None):
        given["model"] = fit(table[table.member])
    return cohortveil.audit(study, table, member="member", workers=1, **given)


def test_stored_rows_are_exposed_and_fail_a_membership_limit():
    model = make_pipeline(KNNImputer(), LogisticRegression())
    results = audit(fit=lambda members: model.fit(members[NUMBERS], members.y))
    assert (
        verdicts(results)["contents"].outcome
        == verdicts(results)["membership"].outcome
        == "exposed"
    )
    assert "1,200 rows" in verdicts(results)["contents"].summary
    assert results.exceeded


def test_a_column_named_after_a_rare_value_fails_the_limit_and_is_not_quoted():
    columns = ["a", "town_Bath", "town_Ely", "town_Wick", "town_York"]
    study = STUDY | {"limits": {"membership_auroc": 0.9, "membership_tpr": 0.5}}
    results = audit(
        study, fit=lambda members: LogisticRegression().fit(members[columns], members.y)
    )
    assert verdicts(results)["contents"].reason == "rare_categories"
    assert "contents verdict is exposed" in results.exceeded[0]
    assert "Wick" not in results.to_json()


def test_without_the_model_the_answer_is_by_queries_only():
    answers = verdicts(audit(score="risk"))
    assert answers["contents"].outcome == "undetermined"
    assert all("by queries only" in answers[it].summary for it in ("contents", "membership"))


@pytest.mark.parametrize("kind", ["boosting", "logistic"])
def test_a_plain_model_names_no_town_of_few_patients_and_no_step_that_it_skipped(kind, tmp_path):
    study = STUDY | {"columns": STUDY["columns"] | {"town": {"role": "quasi"}}}
    study |= {"models": {"plain": {"kind": kind}}, "limits": {"k": 5}}
    results = cohortveil.train(study, MEMBERS, tmp_path, workers=1)
    stored = (tmp_path / "model.safetensors").read_bytes()
    assert (b"york" in stored, b"wick" in stored) == (True, False)
    assert results.select(metric="rare_categories")[0].value == 0
    page = results.to_html()
    assert "suppressed" not in page
    assert "don't apply to what this command makes: k" in page


def test_our_own_overgrown_trees_are_exposed():
    study = STUDY | {"models": {"plain": {"kind": "boosting", "min_leaf": 1, "trees": 20}}}
    assert (
        verdicts(cohortveil.train(study, MEMBERS, workers=1))["contents"].reason == "small_leaves"
    )
