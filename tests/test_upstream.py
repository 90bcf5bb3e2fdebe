"""What ``_bambi`` assumes of Bambi and formulae. Read these first when an upgrade fails."""

import inspect
import subprocess
import sys

import arviz as az
import bambi as bmb
import formulae as fm
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from bambi.backend import PyMCModel
from bambi.backend.utils import get_linkinv
from bambi.interpret import effects
from bambi.model_components import ConstantComponent, DistributionalComponent
from formulae.parser import ParseError
from formulae.scanner import Scanner
from oracles import build_design_data

from bambi_circmix import _bambi
from bambi_circmix._bambi import frames
from bambi_circmix.circle import Circle
from bambi_circmix.summaries.loo import compute_pareto_k_threshold

DATA = build_design_data().astype(dict.fromkeys(["light", "dose", "animal", "site"], "category"))


def get_argument_names(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


@pytest.fixture
def model():
    main = "y ~ x + dose + light:x + offset(target) + (light|animal)"
    return bmb.Model(bmb.Formula(main, "sigma ~ x"), DATA, family="t")


def test_bambi_signatures_are_unchanged():
    assert get_argument_names(DistributionalComponent) == [
        "name",
        "design",
        "priors",
        "spec",
        "is_parent",
    ]
    assert get_argument_names(ConstantComponent) == ["name", "prior", "spec"]
    assert get_argument_names(fm.matrices.DesignMatrices) == ["model", "data", "env"]
    for name in ("build", "_check_built", "_build_priors", "_compute_likelihood_params"):
        assert get_argument_names(getattr(_bambi.Model, name)) == get_argument_names(
            getattr(bmb.Model, name)
        )


def test_bambi_calls_overridden_methods():
    class ReachedError(Exception):
        pass

    class Spy(_bambi.Model):
        def assign_priors(self):
            self.assigned = True

        def store_parameters(self, *args):
            raise ReachedError(args)

        def build(self):
            raise ReachedError("build")

    spy = Spy("y ~ 1", DATA, "gaussian", {})
    assert spy.assigned
    assert (spy.built, spy.backend) == (False, None)
    with pytest.raises(ReachedError, match="'draws', 'rows', False, 7"):
        spy.predict("draws", data="rows", include_group_specific=False, random_seed=7)
    with pytest.raises(ReachedError, match="'draws', 'rows', True, None"):
        spy.compute_log_likelihood("draws", "rows")
    with pytest.raises(ReachedError, match="build"):
        spy.prior_predictive()


def test_backend_resolves_links_by_name():
    backend = PyMCModel()
    backend.INVLINKS = {"identity": lambda eta: 2 * eta, "log": backend.INVLINKS["log"]}
    backend.build(bmb.Model("y ~ x", DATA))
    assert "Mul" in str(backend.model["mu"].owner.inputs[0].owner.op)
    assert get_linkinv(bmb.Link("custom", np.log, np.exp, abs), backend.INVLINKS) is abs


def test_model_parameters_can_be_replaced(model):
    _bambi.set_predictor(model, "nu", _bambi.build_design_matrices("0 + dose", DATA, {}))
    _bambi.set_constant(model, "sigma", 2.0)
    assert list(model.conditional_parameters) == ["mu", "nu"]
    assert model.marginal_parameters["sigma"].prior == 2
    assert [term.name for term in model.parameters["nu"].terms.values()] == ["nu_dose"]


@pytest.mark.parametrize("aliased", [False, True])
def test_term_names_and_dimensions_match_graph(model, aliased):
    if aliased:
        model.set_alias({"mu": {"dose": "d", "light|animal": "la"}, "nu": "df"})
    model.build()
    graph = model.backend.model
    for component in model.conditional_parameters.values():
        for term in (term for term in component.terms.values() if term.kind != "offset"):
            dims = graph.named_vars_to_dims.get(_bambi.get_term_name(term), ())
            actual = [(dim, list(levels)) for dim, levels in _bambi.get_term_coords(term).items()]
            assert actual == [(dim, list(graph.coords[dim])) for dim in dims]
    assert _bambi.get_parameter_name(model, "nu") == ("df" if aliased else "nu")
    assert {"sigma_x", "la_sigma" if aliased else "light|animal_sigma"} < set(graph.named_vars)


def test_term_accessors_return_values_and_kinds(model):
    terms = model.parameters["mu"].terms
    lit = np.c_[DATA.light == "lit"]
    expected = {
        "Intercept": (np.ones((72, 1)), set(), True),
        "x": (np.c_[DATA.x], set(), False),
        "dose": (np.c_[DATA.dose == "low", DATA.dose == "none"], {"dose"}, True),
        "light:x": (lit * np.c_[DATA.x], {"light"}, False),
        "offset(target)": (np.c_[DATA.target], set(), False),
        "1|animal": (np.ones((72, 1)), set(), True),
        "light|animal": (lit, {"light"}, True),
    }
    assert list(terms) == list(expected)
    for key, (values, factors, categorical) in expected.items():
        np.testing.assert_array_equal(_bambi.evaluate_term(terms[key]), values)
        np.testing.assert_array_equal(_bambi.evaluate_term(terms[key], DATA[4:9]), values[4:9])
        assert _bambi.get_term_factors(terms[key]) == factors
        assert _bambi.is_categorical_term(terms[key]) == categorical
    light, x = _bambi.get_parts(terms["light:x"])
    assert (_bambi.is_covariate(light), _bambi.is_covariate(x)) == (False, True)
    np.testing.assert_array_equal(_bambi.evaluate_part(x), np.c_[DATA.x])
    np.testing.assert_array_equal(_bambi.evaluate_part(light, DATA[4:9]), lit[4:9])


@pytest.mark.parametrize("term", ["1|animal", "x|day", "dose|light:day", "1|C(day)", "1|backwards"])
def test_group_terms_match_bambi(term):
    backwards = DATA.site.cat.reorder_categories(["west", "north", "east"], ordered=True)
    data = DATA.assign(backwards=backwards)
    expected, actual = (bmb.Model(f"y ~ ({term})", data) for _ in range(2))
    _bambi.set_predictor(actual, "mu", _bambi.build_design_matrices(f"({term})", data, {}))
    expected, actual = (m.parameters["mu"].terms[term] for m in (expected, actual))
    assert actual.groups == expected.groups
    np.testing.assert_array_equal(actual.group_index, expected.group_index)
    np.testing.assert_array_equal(actual.predictor, expected.predictor)
    np.testing.assert_array_equal(actual.data.toarray(), expected.data.toarray())


def test_find_formula_columns_classifies_names():
    actual = _bambi.find_formula_columns(
        "I(y - t) ~ `a b`:x + bs(u, df=n) + C(c) + C(u > 1) + (s|g/h)"
    )
    assert actual == (
        {"y", "t"},
        {"a b", "x", "u", "n", "s"},
        {"c", "g", "h"},
        {"a b", "x", "s", "g", "h"},
    )
    assert all(map(_bambi.is_builtin, ["Sum", "bs"]))
    assert not _bambi.is_builtin("x")


def test_read_response_angles_reads_training_and_new_rows():
    response = bmb.Model("I(y - target) ~ 1", DATA).response_term
    expected = (DATA.y - DATA.target).to_numpy()
    np.testing.assert_array_equal(_bambi.read_response_angles(response, Circle()), expected)
    np.testing.assert_array_equal(
        _bambi.read_response_angles(response, Circle(), DATA[5:]), expected[5:]
    )


def test_get_prior_distribution_resolves_name_or_dist():
    assert _bambi.get_prior_distribution(bmb.Prior("Gamma")) is pm.Gamma
    assert _bambi.get_prior_distribution(bmb.Prior("Gamma", dist=print)) is print


def test_are_rows_aligned_detects_dropped_rows():
    data = DATA.assign(x=DATA.x.where(DATA.day > 0))
    formula = bmb.Formula("y ~ 1", "sigma ~ x")
    assert _bambi.are_rows_aligned(bmb.Model(formula, DATA, dropna=True))
    assert not _bambi.are_rows_aligned(bmb.Model(formula, data, dropna=True))


@pytest.mark.parametrize(
    ("name", "argument_name"),
    [("predictions", "target"), ("comparisons", "comparison"), ("slopes", "slope")],
)
def test_interpret_signatures_are_unchanged(name, argument_name):
    function = getattr(bmb.interpret, name)
    assert function.__globals__["__name__"] == effects.__name__ == "bambi.interpret.effects"
    assert function.__code__.co_name == name
    assert {"target", "average_by", argument_name} <= set(get_argument_names(function))
    assert "focal_variable" in get_argument_names(effects._build_predictions)
    assert _bambi.get_interpret_request() is None


def test_model_constructor_reads_auxiliary_parameters_before_building_priors():
    events = []

    class Spy(bmb.Family):
        @property
        def auxiliary_parameters(self):
            model = frames.get_model_under_construction()
            events.append((model, model.family, model.parameters["mu"].terms["x"].prior))
            return super().auxiliary_parameters

    family = Spy("spy", bmb.Likelihood("Normal", ["mu", "sigma"], "mu"), {"mu": "identity"})
    model = bmb.Model("y ~ x", DATA, family, {"sigma": 1.0})
    assert events == [(model, family, None)]


def test_pareto_k_threshold_equals_that_of_arviz():
    for draw_count in (100, 2000):
        values = np.random.default_rng(0).normal(-1, 0.1, (2, draw_count, 5))
        idata = az.from_dict({"posterior": {"x": values}, "log_likelihood": {"y": values}})
        assert compute_pareto_k_threshold(2 * draw_count) == pytest.approx(az.loo(idata).good_k)


# Each of these justifies a workaround, which can be removed when the test fails.


def test_formulae_ignores_trailing_tokens():
    assert [term.name for term in fm.model_description("y ~ body mass").terms] == [
        "Intercept",
        "body",
    ]


def test_unpatched_formulae_rejects_double_bar_in_additional_formula(monkeypatch):
    assert bmb.Formula("y ~ 1", "kappa ~ (x || animal)").additionals_lhs == ["kappa"]
    monkeypatch.setattr(Scanner, "scan", Scanner.scan.__wrapped__)
    with pytest.raises(ParseError):
        bmb.Formula("y ~ 1", "kappa ~ (x || animal)")


def test_formulae_reuses_component_objects_between_terms():
    main_effect, interaction = fm.model_description("0 + light / dose").terms
    assert main_effect.components[0] is interaction.components[0]


def test_formulae_numeric_interaction_is_two_dimensional():
    assert fm.design_matrices("(0 + x:target|animal)", DATA).model.terms[1].expr.data.ndim == 2


def test_bambi_intercept_only_predictor_has_length_one():
    model = bmb.Model("y ~ 1", DATA)
    model.build()
    assert model.backend.model["mu"].type.shape == (1,)


def test_datatree_rejects_slash_in_variable_name():
    with pytest.raises(ValueError, match="/"):
        xr.DataTree(xr.Dataset({"I(x / 2)": 0}))


def test_family_accesses_model_under_build_and_disables_weights():
    captured_models = []

    class Spy(bmb.Family):
        def get_data(self, response):
            _bambi.disable_bambi_weights(response)
            return response.term.data[:, 0]

        def transform_backend_kwargs(self, kwargs):
            captured_models.append(_bambi.get_model_being_built())
            return kwargs

    family = Spy("spy", bmb.Likelihood("Normal", ["mu", "sigma"], "mu"), {"mu": "identity"})
    model = bmb.Model("weighted(y, day) ~ 1", DATA, family, {"sigma": 1.0}, auto_scale=False)
    model.build()
    assert captured_models == [model]
    assert model.backend.model.observed_RVs[0].owner.op.name == "normal"
    assert _bambi.get_response_columns(model.response_term) == ["y", "day"]
    assert list(_bambi.read_response_counts(model.response_term)) == list(DATA.day)


def test_xarray_deprecation_filter_applies_only_to_bambi():
    script = """
import sys, bambi, xarray
bambi.utils.as_dataset(xarray.DataTree())
import bambi_circmix
print("imported", file=sys.stderr)
bambi.utils.as_dataset(xarray.DataTree())
xarray.DataTree().ds
"""
    command = [sys.executable, "-W", "always::FutureWarning", "-c", script]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    before, after = process.stderr.split("imported\n")
    assert "DataTree.ds is deprecated" in before  # once Bambi stops, the filter can be removed
    assert after.count("DataTree.ds is deprecated") == 1
    assert after.startswith("<string>")
