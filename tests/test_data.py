"""Coercion of input data, and error messages for invalid data."""

import io

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import (
    QUICK_FIT_OPTIONS,
    build_design_data,
    build_synthetic_posterior,
    compute_angular_difference,
    sample_headings,
)

import bambi_circmix as cm
from bambi_circmix import _bambi
from bambi_circmix.circle import Circle
from bambi_circmix.model import data as model_data

FORMULA = bmb.Formula("y ~ light + (1|animal)", "kappa ~ x", "weight ~ (1|day)")
DATA = build_design_data().assign(
    y=lambda data: np.degrees(data.y).round(), x=lambda data: (10 * data.x).round()
)


def build_model(data, formula=FORMULA, **options):
    return cm.Model(formula, data, **{"units": "degrees"} | options)


def compute_responsibilities(data, formula=FORMULA, new_data=None, **options):
    """Return responsibilities under fixed draws, which any error in parsing `data` would change."""
    original_data = data.copy(deep=True)
    model = build_model(data, formula, **options)
    membership = cm.membership(
        model, build_synthetic_posterior(model, {"Intercept": 60}), data=new_data
    )
    pd.testing.assert_frame_equal(data, original_data)
    return membership["p_directed"]


@pytest.fixture(scope="module")
def expected_responsibilities():
    return compute_responsibilities(DATA)


def replace_value(column, value, row=3):
    data = DATA.astype({column: object})
    data.loc[row, column] = value
    return data.infer_objects()


def pad_with_whitespace(column):
    return column.where(column.index % 5 > 0, " " + column + "\xa0")


CONVERSIONS = {
    "integers": lambda data: data.astype({"y": int, "x": np.int8}),
    "unsigned": lambda data: data.astype({"y": np.uint16, "day": np.uint8}),
    "single precision": lambda data: data.astype({"y": np.float32, "x": np.float32}),
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "categorical": lambda data: data.astype(
        dict.fromkeys(["y", "light", "animal", "day"], "category")
    ),
    "unused levels": lambda data: data.astype(
        {
            "light": pd.CategoricalDtype(["bright", "dark", "lit"], ordered=True),
            "animal": pd.CategoricalDtype(list("zfedcba")),
        }
    ),
    "boolean": lambda data: data.assign(light=data.light == "lit"),
    "nullable boolean": lambda data: data.assign(light=(data.light == "lit").astype("boolean")),
    "numeric ids": lambda data: data.assign(animal=data.animal.map(ord)),
    "ids as floats": lambda data: data.assign(animal=data.animal.map(ord) / 1, day=data.day / 2),
    "long ids": lambda data: data.assign(animal=data.animal.map(ord) * 1e20),
    "ids of mixed type": lambda data: data.assign(
        day=[v if i % 2 else str(v) for i, v in data.day.items()]
    ),
    "dates as groups": lambda data: data.assign(day=pd.to_datetime(data.day * 12, unit="h")),
    "angles as text": lambda data: data.assign(y=" " + data.y.astype(str)),
    "surrounding whitespace": lambda data: data.assign(
        light=pad_with_whitespace(data.light), animal=pad_with_whitespace(data.animal)
    ),
    "surrounding whitespace in levels": lambda data: data.assign(
        light=pad_with_whitespace(data.light).astype("category")
    ),
    "mixed Unicode normalization": lambda data: data.assign(
        light=data.light + np.where(data.day % 2, "e\u0301", "\xe9")
    ),
    "signed angles": lambda data: data.assign(y=compute_angular_difference(data.y, 0, 360)),
    "unused columns of unsupported types": lambda data: pd.concat(
        [data.assign(note=[[]] * len(data), empty=np.nan), data.site, data.x.rename(0)], axis=1
    ),
    "duplicated index": lambda data: data.set_axis(data.index % 3),
    "shuffled index": lambda data: data.set_axis(np.random.default_rng(0).permutation(len(data))),
    "text index": lambda data: data.set_axis(data.animal + data.light),
    "index named as a column": lambda data: data.set_index(["animal", "day"], drop=False),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_membership_is_invariant_to_data_representation(conversion, expected_responsibilities):
    data = CONVERSIONS[conversion](DATA)
    for new_data in (None, data):
        actual = compute_responsibilities(data, new_data=new_data)
        assert actual.index.equals(data.index)
        np.testing.assert_allclose(actual, expected_responsibilities)


@pytest.mark.parametrize("fitted_dtype", [int, float, str, "category", "float category"])
@pytest.mark.parametrize("new_dtype", [int, float, str])
def test_known_group_is_matched_across_dtypes(fitted_dtype, new_dtype, expected_responsibilities):
    if fitted_dtype == "float category":
        day = DATA.day.astype(float).astype("category")
    else:
        day = DATA.day.astype(fitted_dtype)
    data = DATA.assign(day=day)
    np.testing.assert_allclose(
        compute_responsibilities(data, new_data=DATA.astype({"day": new_dtype})[:9]),
        expected_responsibilities[:9],
    )


@pytest.mark.parametrize(
    "name",
    ["body mass", "température", "speed (m/s)", "weight", "kappa", "mu", "draw", "time_offset"],
)
def test_column_names_do_not_affect_membership(name):
    def compute_with_renamed_column(formulas, old_name):
        data = DATA.rename(columns={old_name: name})
        renamed_formula = bmb.Formula(
            *(formula.replace(old_name.upper(), f"`{name}`").lower() for formula in formulas)
        )
        model = build_model(data, renamed_formula)
        model.build()
        assert np.isfinite(cm.components(model, build_synthetic_posterior(model))["mean"]).all()
        return compute_responsibilities(data, renamed_formula, new_data=data)

    formulas = "Y ~ X + (1|ANIMAL)", "kappa ~ X"
    expected = compute_responsibilities(
        DATA, bmb.Formula(*(formula.lower() for formula in formulas))
    )
    for old_name in ("y", "x", "animal"):
        np.testing.assert_allclose(compute_with_renamed_column(formulas, old_name), expected)


def test_ordered_factor_keeps_reference_level():
    dose = pd.Categorical(DATA.dose + " ", ["none ", "low ", "high "], ordered=True)
    posterior = build_synthetic_posterior(build_model(DATA.assign(dose=dose), "y ~ dose")).posterior
    assert list(posterior["dose_dim"].values) == ["low", "high"]


def test_numeric_text_with_control_level_is_categorical():
    data = DATA.assign(dose=DATA.dose.map({"none": "control", "low": "5", "high": "50"}))
    posterior = build_synthetic_posterior(build_model(data, "y ~ 0 + dose")).posterior
    assert posterior.sizes["dose_dim"] == 3


def test_categorical_allows_levels_differing_only_in_case():
    data = DATA.assign(genotype=["AA", "Aa", "aa"] * 24)
    model = build_model(data, "y ~ 0 + genotype", categorical="genotype")
    assert build_synthetic_posterior(model).posterior.sizes["genotype_dim"] == 3


def test_dropna_rejects_numeric_column_with_units_row():
    data = pd.read_csv(io.StringIO("y,dose\n,mg\n" + "10,1\n20,2\n" * 20))
    with pytest.raises(ValueError, match=r"'dose' must be numeric, but holds 'mg'"):
        build_model(data, "y ~ dose", dropna=True)


@pytest.mark.parametrize(
    "convert", [lambda values: values.astype(str), lambda values: pd.to_datetime(values, unit="D")]
)
def test_formula_converts_any_dtype_to_factor(convert):
    data = DATA.assign(month=convert(DATA.index % 12))
    posterior = build_synthetic_posterior(build_model(data, "y ~ C(month)")).posterior
    assert posterior.sizes["C(month)_dim"] == 11
    np.testing.assert_allclose(
        compute_responsibilities(data, "y ~ C(month)", data[:3]),
        compute_responsibilities(data, "y ~ C(month)")[:3],
    )


def test_categorical_converts_numbers_to_factor():
    model = build_model(DATA.astype({"day": float}), "y ~ day", categorical="day")
    assert list(build_synthetic_posterior(model).posterior["day_dim"].values) == ["1", "2", "3"]


@pytest.mark.parametrize("convert", [CONVERSIONS[f] for f in ("objects", "nullable", "arrow")])
def test_dropna_removes_row_from_every_formula(convert):
    data = DATA.set_axis([f"r{i // 2}" for i in DATA.index]).astype({"day": float})
    for row, column in enumerate(["y", "light", "animal", "x", "day", "site"]):
        data.iloc[7 * row, data.columns.get_loc(column)] = None
    complete_indices = np.setdiff1d(DATA.index, [0, 7, 14, 21, 28])  # no formula uses the site
    actual = compute_responsibilities(convert(data), dropna=True)
    assert actual.index.equals(data.index[complete_indices])
    np.testing.assert_allclose(actual, compute_responsibilities(DATA.iloc[complete_indices]))
    with pytest.raises(ValueError, match=r"'y' .*'x' .*'light' .*'animal' .*'day' .*dropna=True"):
        build_model(convert(data))


def test_dropna_removes_unused_levels():
    data = DATA.assign(x=DATA.x.where((DATA.animal != "a") & (DATA.dose != "high")))
    posterior = build_synthetic_posterior(
        build_model(data, "y ~ x + dose + (1|animal)", dropna=True)
    ).posterior
    assert list(posterior["animal__factor_dim"].values) == list("bcdef")
    assert list(posterior["dose_dim"].values) == ["none"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (replace_value("y", "12,5"), "'y' must be numeric.*'12,5'.*decimal=','"),
        (replace_value("y", "90°"), "'y' must be numeric.*'90°'"),
        (replace_value("y", "NE"), "mixes compass points with '22"),
        (replace_value("y", np.inf), "'y' is not finite in 1 row.*inf"),
        (replace_value("y", 999), "'y' .*999.*code for missing"),
        (replace_value("y", -999), "-999"),
        (replace_value("y", 361), "361.*wrapping"),
        (replace_value("y", " "), "missing values in 'y'"),
        (replace_value("light", ""), "missing values in 'light'"),
        (replace_value("x", np.inf), "'x' has infinite"),
        (replace_value("x", "1,5"), "'x' must be numeric.*'1,5'"),
        (replace_value("x", "?"), r"'x' must be numeric.*'\?'.*categorical"),
        (DATA.assign(x=replace_value("day", "n.d.").day), r"'x' must be numeric.*'n\.d\.'"),
        (DATA.assign(x=DATA.x.astype(str) + " g"), r"'x' must be numeric.*\d g'"),
        (DATA.astype({"x": str}), "'x' holds numbers as text"),
        (replace_value("light", "Dark"), "'light' has levels that look alike: 'dark', 'Dark'"),
        (replace_value("light", "dark."), "look alike"),
        (replace_value("animal", "A"), "'animal' has levels that look alike: 'a', 'A'"),
        (DATA.assign(y=DATA.y > 60), "'y' must be numeric.*'True'"),
        (DATA.assign(y=pd.to_datetime(DATA.y, unit="m")), "'y' holds times.*1970.*units='hours'"),
        (DATA.assign(x=pd.to_datetime(DATA.x, unit="D")), "'x' holds dates"),
        (DATA.assign(light="lit"), "'light' is lit in every row"),
        (DATA[:0], "no rows"),
        (DATA.rename(columns={"y": "y "}), "no column 'y'.*Did you mean 'y '"),
        (pd.concat([DATA, DATA.x], axis=1), "2 columns called 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_model_rejects_invalid_data(data, message):
    with pytest.raises(ValueError, match=message):
        build_model(data)


def test_model_rejects_non_dataframe():
    with pytest.raises(TypeError, match="DataFrame, not dict"):
        build_model(DATA.to_dict("list"))


def test_model_rejects_data_with_no_complete_rows():
    with pytest.raises(ValueError, match="No rows are left"):
        build_model(DATA.assign(x=np.nan), dropna=True)


@pytest.mark.parametrize("model_class", [cm.Model, bmb.Model])
def test_model_rejects_degrees_declared_as_radians(model_class):
    with pytest.raises(ValueError, match=r"'y' has \d+ values beyond ±6.2832.*units="):
        model_class("y ~ 1", DATA[["y"]], family=cm.vonmises_uniform()).build()


def test_mean_offset_rejects_out_of_range_angles():
    invalid_data = replace_value("target", 999)
    with pytest.raises(ValueError, match=r"'target' .*999"):
        build_model(invalid_data, "y ~ 0 + offset(target)")
    with pytest.raises(ValueError, match=r"'target' .*999"):
        compute_responsibilities(DATA, "y ~ 0 + offset(target)", new_data=invalid_data)


@pytest.mark.parametrize(
    ("new_data", "message"),
    [
        (DATA.drop(columns="x"), "no column 'x'"),
        (DATA.drop(columns="y"), "not contain the response, 'y'"),
        (replace_value("y", 999), "999"),
        (replace_value("x", None), "missing values in 'x'"),
        (replace_value("x", "big"), "'x' must be numeric.*'big'"),
        (replace_value("x", np.inf), "'x' has infinite"),
        (replace_value("light", "dim"), "'light' has levels .*'dim'.*'dark', 'lit'"),
        (DATA[:0], "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_membership_rejects_invalid_new_data(new_data, message):
    with pytest.raises(ValueError, match=message):
        compute_responsibilities(DATA, new_data=new_data)


def test_model_enforces_size_limits(monkeypatch):
    large_data = pd.DataFrame({"y": 0.0, "trial": np.arange(1001), "a": np.arange(1001) % 40})
    for terms in ("C(trial)", "C(a):C(a + 1)", "(C(trial)|a)"):
        with pytest.raises(ValueError, match=r"has 1,\d+ levels.*limit"):
            build_model(large_data, f"y ~ {terms}")
    assert len(compute_responsibilities(large_data, "y ~ (1|trial)")) == 1001
    monkeypatch.setattr(_bambi.matrices, "MAX_ENTRIES", 30_030)
    with pytest.raises(ValueError, match=r"has 40 levels.*limit with these rows is 30\b"):
        build_model(large_data, "y ~ C(a)")
    monkeypatch.setattr(model_data, "MAX_ROWS", 1000)
    with pytest.raises(ValueError, match="1,001 rows, and the limit is 1,000"):
        build_model(large_data, "y ~ 1")


@pytest.mark.parametrize(
    ("units", "values", "start"),
    [
        ("radians", [0, 3.1416, 6.2832], 0),
        ("radians", [-3.1416, 3.1416], -np.pi),
        ("degrees", [0, 360], 0),
        ("degrees", [-90, 360], -180),
        ("hours", [0, 24], 0),
        (180, [-90, 180], -90),
    ],
)
def test_angle_range_is_inferred_from_data(units, values, start):
    model = cm.Model("y ~ 1", pd.DataFrame({"y": values}), units=units)
    assert cm.density(model, build_synthetic_posterior(model))["angle"].min() == start


def test_circle_wraps_angles_into_range():
    circle = Circle(360.0)
    assert circle.wrap([-1e-20, 360, 720.5, -0.5]).tolist() == [0, 0, 0.5, 359.5]
    assert circle.signed.wrap([180, -180, 190]).tolist() == [-180, -180, -170]
    assert circle.compute_mean(np.array([340.0, 10.0])) == pytest.approx(355)


def test_fit_accepts_spreadsheet_export():
    rng = np.random.default_rng(0)
    mass = rng.uniform(20, 30, 120).round(1)
    angles = sample_headings(rng, 120, 4 * (mass - 25), 15, 0.9, 360).round()
    angles[:2] = 0, 360
    animals = [*np.arange(117) % 9, 97, 98, 99]  # three animals have one row
    lines = [
        f"{animal};{weight:g};{y:.1f};"
        for animal, weight, y in zip(animals, mass, angles, strict=True)
    ]
    text = "\r\n".join(["n° animal;weight;cap (°);", *lines, "5;;12,0;lost", ";;;", ""])
    file = io.BytesIO(text.replace(".", ",").encode("utf-8-sig"))
    formula = "`cap (°)` ~ weight + (1|`n° animal`)"

    with pytest.raises(ValueError, match=r"must be numeric, but holds '\d+,\d'.*decimal=','"):
        build_model(pd.read_csv(io.BytesIO(file.getvalue()), sep=";"), formula, dropna=True)
    model = build_model(pd.read_csv(file, sep=";", decimal=","), formula, dropna=True)
    idata = model.fit(**QUICK_FIT_OPTIONS)
    slope = cm.summary(model, idata).loc["mu_weight"]
    assert abs(slope["mean"] - 4) < 3 * slope["sd"] < 2
    assert cm.membership(model, idata).index.equals(pd.RangeIndex(120))
    by_animal = cm.membership(model, idata, by="n° animal")["n"]
    assert by_animal.to_dict() == dict.fromkeys(range(9), 13) | {97: 1, 98: 1, 99: 1}
