import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

from cohortveil.data.schema import Source
from cohortveil.errors import InputError
from cohortveil.learn.export.model_file import load_export, load_model, write_model
from cohortveil.learn.export.onnx_file import write_onnx
from cohortveil.learn.fit import fit
from cohortveil.learn.scoring import predict_records
from cohortveil.learn.sgd.network import Layer, Network
from tests.learn.tables import cohort_of, recipe_with, records

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
RECIPES = [
    recipe_with(),
    recipe_with(epsilon=2),
    recipe_with(kind="mlp", hidden=(4, 3), noise=2),
    recipe_with(kind="boosting", trees=10),
    recipe_with(kind="xgboost", trees=10),
]


def saved(model, folder, write=write_model):
    with (folder / "model").open("wb") as stream:
        write(model, stream)
    return folder / "model"


def fitted(cohort, recipe, unit="patient"):
    if recipe.kind == "xgboost":
        pytest.importorskip("xgboost")
    return fit(cohort, recipe, unit, None)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_file_scores_raw_records_as_the_model_did(recipe, tmp_path):
    hierarchy, table = tmp_path / "wards.csv", records(2000)
    hierarchy.write_text("Medical;Ward;*\nSurgical;Ward;*\nICU;Unit;*\nDay;Clinic;*\n")
    raw = cohort_of(table, ward={"hierarchy": hierarchy})
    cohort = raw.generalized({"ward": 1, "age": 10, "code": "category"})
    model = fitted(cohort, recipe)
    path = saved(model, tmp_path)
    hierarchy.unlink()
    loaded = load_model(path)
    assert (loaded.recipe, loaded.guarantee) == (recipe, model.guarantee)
    assert str(tmp_path).encode() not in path.read_bytes()
    for risks in (predict_records(loaded, table.drop("patient", "died")), loaded.predict(raw)):
        np.testing.assert_allclose(risks, model.predict(cohort), rtol=1e-6)
    strange = table[:2].with_columns(ward=pl.Series(["Moon", None]), lab=None, code=pl.lit("Z99"))
    assert np.isfinite(predict_records(loaded, strange)).all()


@pytest.mark.parametrize("recipe", [RECIPES[1], RECIPES[3]])
def test_columns_are_found_by_name_and_an_empty_table_has_no_risks(recipe, tmp_path):
    table = records(300)
    model = fitted(cohort_of(table), recipe)
    shuffled = table[:, ::-1].with_columns(extra=1)
    assert np.array_equal(predict_records(model, shuffled), predict_records(model, table))
    table[:0].write_csv(tmp_path / "empty.csv")
    for empty in (table[:0], tmp_path / "empty.csv"):
        assert predict_records(model, empty).shape == (0,)


@pytest.mark.parametrize("level", [None, 0, 2, "hidden"])
def test_a_hierarchy_stays_out_of_a_file_that_can_score_without_it(level, tmp_path):
    hierarchy, table = tmp_path / "wards.csv", records(2000)
    hierarchy.write_text("Medical;W;*\nSurgical;W;*\nICU;U;*\nDay;C;*\nZanzibar;C;*\n")
    cohort = cohort_of(table, ward={"hierarchy": hierarchy}).generalized({"ward": level})
    model = fitted(cohort, RECIPES[1])
    path = saved(model, tmp_path)
    assert b"zanzibar" not in path.read_bytes().lower()
    np.testing.assert_allclose(predict_records(load_model(path), table), model.predict(cohort))


def test_a_file_keeps_the_studys_missing_markers(tmp_path):
    model = replace(fitted(cohort_of(records()), recipe_with()), spelling=Source(missing=("?",)))
    marked = records()[:2].with_columns(age=50, ward=pl.lit("ICU"), code=pl.lit("I10"))
    marked = marked.with_columns(lab=pl.Series(["?", None]))
    first, second = predict_records(load_model(saved(model, tmp_path)), marked)
    assert first == second


@pytest.mark.parametrize("unit", ["patient", "record"])
def test_one_patients_category_and_extreme_value_are_not_in_the_file(unit, tmp_path):
    table = records()
    marked = table[:10].with_columns(
        patient=10**6, ward=pl.lit("Zanzibar"), lab=987654.0, code=pl.lit("Q87.4")
    )
    model = fitted(cohort_of(pl.concat([table, marked], how="vertical_relaxed")), RECIPES[1], unit)
    with safetensors.safe_open(saved(model, tmp_path), "numpy") as file:
        text = file.metadata()["cohortveil"]
    assert "icu" in text
    assert not any(marker in text.lower() for marker in ("zanzibar", "q87", "987654.", "seconds"))
    assert list(json.loads(text)["group_epsilons"]) == (
        ["2", "5", "10"] if unit == "record" else []
    )


@pytest.mark.parametrize("write", [write_model, write_onnx])
def test_a_seeded_private_model_cannot_be_saved(write):
    stream = io.BytesIO()
    with pytest.raises(InputError, match="seed"):
        write(fit(cohort_of(records(300)), recipe_with(epsilon=1), "patient", 0), stream)
    assert not stream.getvalue()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"icu", b"itu"), "checksum"),
        (lambda data: data.replace(b'format\\":1', b'format\\":3'), "format 3.*Upgrade"),
        (lambda data: safetensors.numpy.save({"w": np.zeros(2)}), "not a cohortveil model"),
    ],
)
def test_bad_files_are_named(damage, cause, tmp_path):
    (tmp_path / "bad").write_bytes(damage((FIXTURES / "model.safetensors").read_bytes()))
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "bad")


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_path_that_is_no_file(name, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        load_model(tmp_path / name)


def test_weights_that_do_not_fit_are_refused_before_any_kernel_runs(tmp_path):
    cohort = cohort_of(records(300))
    linear, trees = fitted(cohort, recipe_with()), fitted(cohort, RECIPES[3])
    weights, bias = linear.scorer.layers[0]
    for model in (
        replace(linear, scorer=Network((Layer(weights[:-1], bias),))),
        replace(trees, scorer=replace(trees.scorer, children=trees.scorer.children + 9999)),
    ):
        with pytest.raises(InputError, match="damaged"):
            load_model(saved(model, tmp_path))


@pytest.mark.parametrize("name", ["model", "trees"])
def test_format_1_files_still_score_the_same(name):
    expected = pl.read_csv(FIXTURES / "scored.csv")
    model = load_model(FIXTURES / f"{name}.safetensors")
    np.testing.assert_allclose(predict_records(model, expected), expected[name], rtol=1e-5)


def test_a_format_1_guarantee_still_reads_the_same():
    guarantee = load_model(FIXTURES / "model.safetensors").guarantee
    assert (guarantee.unit, guarantee.units, guarantee.delta) == ("patient", 6000, 1e-5)
    assert guarantee.epsilon == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("recipe", RECIPES)
def test_onnx_gives_the_same_risks(recipe, tmp_path):
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    lab = {"type": "number", "range": (7.25, 7.6)}
    model = fitted(cohort_of(records(2000), lab=lab), recipe)
    table = records(300, seed=1)
    cohort = cohort_of(table.with_columns(table["ward"].scatter([0, 1], ["Moon", None])), lab=lab)
    path = saved(model, tmp_path, write_onnx)
    onnx.checker.check_model(onnx.load(path), full_check=True)
    export = load_export(path)
    assert export.guarantee == model.guarantee
    np.testing.assert_allclose(export.predict(cohort), model.predict(cohort), atol=1e-5)
