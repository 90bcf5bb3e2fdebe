"""compare_k, cross_validate and marginal likelihoods, against ArviZ and against quadrature."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, i0e, logsumexp

import bambi_circmix as cm
from bambi_circmix import compare_k, cross_validate
from bambi_circmix.comparison.cross_validation import estimate_log_predictive_smc
from bambi_circmix.comparison.evidence import estimate_log_evidence
from bambi_circmix.comparison.ranking import _rank_scores
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.posterior.result import FitResult

FIT_OPTIONS = {"random_seed": 0, "progressbar": False}
SHORT_FIT_OPTIONS = {
    "draws": 300,
    "chains": 2,
    "cores": 1,
    "nuts": {"max_thinning": 1},
    **FIT_OPTIONS,
}
RADIANS_PER_DEGREE = np.pi / 180


def sample_von_mises(rng, mu, kappa=12):
    return np.degrees(rng.vonmises(np.radians(mu), kappa)) % 360


def compute_density(y, mu, kappa):
    """Return the von Mises density per degree."""
    return np.exp(kappa * (np.cos((y - mu) * RADIANS_PER_DEGREE) - 1)) / (360 * i0e(kappa))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    observations = pd.DataFrame(
        {"y": sample_von_mises(rng, rng.choice([0, 130], 120)), "x": rng.normal(size=120)}
    )
    return observations.assign(animal=np.repeat(list("abcdef"), 20)).set_axis(np.arange(120)[::-1])


@pytest.fixture(scope="module")
def result(data):
    return compare_k(
        "y ~ 1",
        data,
        range(4),
        units="degrees",
        k_prior={0: 1, 1: 1, 2: 2, 3: 6},
        **SHORT_FIT_OPTIONS,
    )


def test_compare_k_recommends_true_k_and_records_findings(result):
    table = result.table
    assert set(table.index) == {"uniform", "1", "1+uniform", "2", "2+uniform", "3", "3+uniform"}
    assert (table.k.iloc[0], table.uniform.iloc[0]) == (2, False)
    assert table.elpd.iloc[1:].is_monotonic_decreasing
    assert table.findings["3"]
    assert table.loc["uniform", ["elpd", "log_evidence"]].tolist() == pytest.approx(
        [-120 * np.log(360)] * 2
    )
    means = cm.components(*result.recommended).query("parameter == 'mu'")["mean"]
    assert sorted((means + 90) % 360 - 90) == pytest.approx([0, 130], abs=7)
    assert "2+uniform" in repr(result)


def test_compare_k_probabilities_follow_k_prior(result):
    table = result.table
    prior_weights = table.probability / np.exp(table.log_evidence - table.log_evidence.max())
    assert (prior_weights / prior_weights["uniform"])[
        ["1", "2", "2+uniform", "3"]
    ].tolist() == pytest.approx([0.5, 1, 1, 3])
    assert table.probability.sum() == pytest.approx(1)


def test_compare_k_table_matches_arviz(data):
    """Neither candidate is right, so both get a positive stacking weight."""
    rng = np.random.default_rng(1)
    y = sample_von_mises(
        rng, rng.choice([0, 50], 200, p=[0.7, 0.3]), rng.choice([40, 1], 200, p=[0.85, 0.15])
    )
    comparison = compare_k("y ~ 1", pd.DataFrame({"y": y}), [1, 2], units=360, **SHORT_FIT_OPTIONS)
    idata_by_name = {
        name: model.compute_log_likelihood(idata, inplace=False)
        for name, (model, idata) in comparison.fits.items()
    }
    loo_results = {
        name: az.loo(idata, reff=1, pointwise=True) for name, idata in idata_by_name.items()
    }
    expected = az.compare(loo_results, round_to="none").loc[comparison.table.index]
    assert (expected.weight > 0.01).sum() > 1
    for column in ("elpd", "se", "elpd_diff", "dse", "weight"):
        assert comparison.table[column].tolist() == pytest.approx(
            expected[column].tolist(), rel=3e-3, abs=5e-3
        )
    stacked_density = sum(
        weight * cm.density(*comparison.fits[name])["mean"]
        for name, weight in comparison.table.weight.items()
    )
    assert np.trapezoid(stacked_density, dx=2) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("elpd_gain_per_row", "expected_best"), [(0.19, "1"), (0.21, "2")])
def test_rank_scores_prefers_simplest_within_two_standard_errors(elpd_gain_per_row, expected_best):
    table = pd.DataFrame(
        {"k": [1, 2], "uniform": False, "log_evidence": np.nan, "probability": 1.0}
    ).assign(mcse=np.nan, findings="")
    scores = pd.DataFrame({"1": np.zeros(100), "2": np.tile([1, -1], 50) + elpd_gain_per_row})
    assert _rank_scores(table.set_axis(["1", "2"]), scores).index[0] == expected_best


def test_evidence_ratio_matches_empty_component_probability(data):
    """Given that one of three components is empty, the model is that of two."""
    comparison = compare_k("y ~ 1", data, [2, 3], uniform=False, units=360, **FIT_OPTIONS)
    posterior_empty_probability = (
        (1 - cm.responsibilities(*comparison.fits["3"])).prod("__obs__").mean().item()
    )
    prior_empty_probability = 2 / (len(data) + 2)
    table = comparison.table
    log_bayes_factor = table.log_evidence["3"] - table.log_evidence["2"]
    assert log_bayes_factor == pytest.approx(
        np.log(prior_empty_probability / posterior_empty_probability), abs=0.3
    )
    assert table.mcse["2"] < table.mcse["3"] < 0.1


def fit_log_evidence(model):
    # Few rows leave the components unidentified, which is the case to test.
    idata = model.fit(2000, chains=2, cores=1, nuts={"max_thinning": 1}, **FIT_OPTIONS)
    log_evidence, standard_error = estimate_log_evidence(
        FitResult.from_idata(model, idata), np.random.default_rng(0)
    )
    assert np.isnan(log_evidence) or 0 < standard_error < 0.1
    return log_evidence


SMALL_DATA = pd.DataFrame({"y": [350, 355, 2, 8, 20, 120, 135, 250.0], "g": list("abababab")})
QUANTILES = (np.arange(60) + 0.5) / 60


@pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")
class TestEvidence:
    def test_evidence_with_uniform_matches_quadrature(self):
        """The reference is quadrature over the priors' quantiles."""
        priors = {
            "kappa": bmb.Prior("Gamma", alpha=3, beta=0.5),
            "weight": bmb.Prior("Beta", alpha=2, beta=3),
        }
        mu = 360 * QUANTILES[:, None, None, None]
        kappa = stats.gamma.ppf(QUANTILES, 3, scale=2)
        weight = stats.beta.ppf(QUANTILES, 2, 3)[:, None]
        row_densities = (
            weight * compute_density(SMALL_DATA.y.values, mu, kappa[:, None, None])
            + (1 - weight) / 360
        )
        model = cm.Model("y ~ 1", SMALL_DATA, priors=priors, units="degrees")
        assert fit_log_evidence(model) == pytest.approx(
            np.log(row_densities.prod(axis=-1).mean()), abs=0.06
        )

    @pytest.mark.parametrize(
        ("k", "uniform", "concentration"), [(2, False, 1), (3, False, 1), (2, True, 3)]
    )
    def test_evidence_counts_each_label_permutation_once(self, k, uniform, concentration):
        """The reference is the exact sum over every allocation of rows to components."""
        component_count = k + 1 if uniform else k
        kappa = stats.lognorm.ppf(QUANTILES, 0.5, scale=8)[:, None, None]
        row_densities = compute_density(SMALL_DATA.y.values, 360 * QUANTILES[:, None], kappa)
        subsets = (np.arange(256)[:, None] >> np.arange(8)) & 1
        subset_marginals = np.exp(np.log(row_densities) @ subsets.T).mean(axis=(0, 1))
        labels = np.indices([component_count] * 8).reshape(8, -1).T
        is_member = labels[:, None] == np.arange(component_count)[:, None]
        component_sizes = is_member.sum(axis=2)
        allocation_probabilities = stats.dirichlet_multinomial.pmf(
            component_sizes, [concentration] * component_count, 8
        )
        allocation_probabilities /= (
            stats.multinomial.pmf(component_sizes, 8, [1 / component_count] * component_count)
            * component_count**8
        )
        allocation_marginals = subset_marginals[is_member[:, :k] @ 2 ** np.arange(8)].prod(axis=1)
        expected = np.log(
            allocation_probabilities
            * allocation_marginals
            @ 360.0 ** -component_sizes[:, k:].sum(axis=1)
        )

        priors = {"kappa": bmb.Prior("LogNormal", mu=np.log(8), sigma=0.5)}
        if concentration != 1:
            priors["weight"] = bmb.Prior("Dirichlet", a=concentration)
        family = cm.vonmises_mixtureK(k, uniform=uniform, units="degrees")
        assert fit_log_evidence(cm.Model("y ~ 1", SMALL_DATA, family, priors)) == pytest.approx(
            expected, abs=0.1
        )

    def test_evidence_uses_wrapped_prior_of_contrast(self):
        priors = {"g": bmb.Prior("Normal", mu=0, sigma=250), "kappa": 2}
        contrast_grid = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, scale=250)[:, None, None]
        mu = 360 * QUANTILES[:, None] + np.where(SMALL_DATA.g.values == "b", contrast_grid, 0)
        expected = np.log(compute_density(SMALL_DATA.y.values, mu, 2).prod(axis=-1).mean())
        model = cm.Model("y ~ g", SMALL_DATA, "vonmises_mixtureK", priors, k=1, units="degrees")
        assert fit_log_evidence(model) == pytest.approx(expected, abs=0.06)

    def test_evidence_with_default_priors_matches_monte_carlo(self):
        """The reference is the mean likelihood over draws from PyMC's priors."""
        family = cm.vonmises_mixtureK(2, uniform=True, units="degrees")
        model = cm.Model(bmb.Formula("y ~ 1", "weight ~ g", "kappa ~ g"), SMALL_DATA, family)
        names = ["mu1", "mu2", "kappa1", "kappa2", "weight1", "weight2"]
        prior = model.prior_predictive(50_000, names, random_seed=0)["prior"]
        mu1, mu2, kappa1, kappa2, log_odds1, log_odds2 = (prior[name].values[0] for name in names)
        row_densities = (
            np.exp(log_odds1) * compute_density(SMALL_DATA.y.values, mu1, kappa1) + 1 / 360
        )
        row_densities += np.exp(log_odds2) * compute_density(SMALL_DATA.y.values, mu2, kappa2)
        row_densities /= 1 + np.exp(log_odds1) + np.exp(log_odds2)
        assert fit_log_evidence(model) == pytest.approx(
            np.log(row_densities.prod(axis=1).mean()), abs=0.12
        )

    def test_evidence_is_nan_for_approximate_draws(self, data):
        model = cm.Model("y ~ 1", data, "vonmises_mixture2", units="degrees")
        fit = FitResult.from_idata(model, model.fit(inference_method="vi", **FIT_OPTIONS))
        assert np.isnan(estimate_log_evidence(fit, np.random.default_rng(0))).all()

    def test_evidence_is_nan_for_non_exchangeable_components(self):
        priors = {"mu1": {"Intercept": cm.direction_prior(0, 30)}, "kappa": 5}
        assert np.isnan(
            fit_log_evidence(cm.Model("y ~ 1", SMALL_DATA, "vonmises_mixture2", priors, units=360))
        )


@pytest.mark.parametrize("effect_mean", [0, 1.5])
def test_smc_marginalizes_effects_of_new_group(data, effect_mean):
    """The animal has many rows and its effect is 3 sds from 0, where plain Monte Carlo fails."""
    sd_prior = bmb.Prior("HalfNormal", sigma=1)
    priors = {
        "weight": {"1|animal": bmb.Prior("Normal", mu=effect_mean, sigma=sd_prior)},
        "kappa": 30,
    }
    formula = bmb.Formula("y ~ (1|animal)", "weight ~ (1|animal)")
    layout = CoefficientLayout(cm.Model(formula, data, priors=priors, units="degrees"))
    values = {"Intercept": 350, "1|animal_sigma": 15, "weight_1|animal_sigma": 1}
    coefficient_draws = np.zeros((layout.size, 2000))
    for term in layout.variables:
        coefficient_draws[term.indices] = values.get(term.name, 0)
    rng = np.random.default_rng(0)
    y = np.r_[sample_von_mises(rng, np.full(60, 35), 30), rng.uniform(0, 360, 140)]

    z = np.linspace(-6, 6, 601)
    von_mises_density = compute_density(y, 350 + 15 * z[:, None], 30)
    log_likelihood_grid = [
        np.log(weight * von_mises_density + (1 - weight) / 360).sum(axis=1)
        for weight in expit(effect_mean + z[::4])
    ]
    log_prior_mass = stats.norm.logpdf(z) + stats.norm.logpdf(z[::4, None]) + np.log(0.02 * 0.08)
    design = build_design(layout, pd.DataFrame({"y": y, "animal": "new"}))
    assert estimate_log_predictive_smc(design, coefficient_draws, rng) == pytest.approx(
        logsumexp(log_likelihood_grid + log_prior_mass), abs=0.3
    )


def test_cross_validate_matches_exact_predictive_density(data):
    rng = np.random.default_rng(2)
    mu = np.repeat(rng.normal(0, 20, 6), 20)
    data = data.assign(y=sample_von_mises(rng, mu))
    sd_prior = bmb.Prior("Gamma", mu=20, sigma=5)
    priors = {"kappa": 12, "1|animal": bmb.Prior("Normal", mu=0, sigma=sd_prior)}
    model = cm.Model("y ~ (1|animal)", data, "vonmises_mixtureK", priors, k=1, units="degrees")
    original_data = data.copy()
    scores = cross_validate(model, "animal", folds=3, **FIT_OPTIONS)
    pd.testing.assert_frame_equal(data, original_data)
    assert scores.n.to_dict() == dict.fromkeys("abcdef", 20)
    assert sorted(scores.fold) == [0, 0, 1, 1, 2, 2]

    angle = np.arange(-180.0, 180)
    sds = stats.gamma.ppf(QUANTILES, 16, scale=1.25)
    population_density = stats.norm.pdf(angle[:, None], angle, sds[:, None, None])
    group_likelihoods = {
        name: population_density @ compute_density(y.values, angle[:, None], 12).prod(axis=1)
        for name, y in data.groupby("animal").y
    }
    for name, row in scores.iterrows():
        training_likelihood = np.prod(
            [group_likelihoods[other] for other in scores.index[scores.fold != row.fold]], axis=0
        )
        assert row.elpd == pytest.approx(
            np.log(
                (training_likelihood * group_likelihoods[name]).sum() / training_likelihood.sum()
            ),
            abs=0.25,
        )


def test_compare_k_leave_out_handles_formulas_unused_by_some_candidates(data):
    data = data.assign(x=data.x.mask(data.index < 5))
    formula = bmb.Formula("y ~ 1", "weight ~ x + (1|animal)")
    priors = {"weight": {"x": bmb.Prior("Normal", mu=0, sigma=1)}}
    options = {
        "priors": priors,
        "dropna": True,
        "units": "degrees",
        "uniform": False,
        **SHORT_FIT_OPTIONS,
    }
    comparison = compare_k(formula, data, range(3), leave_out="animal", folds=2, **options)
    assert list(comparison.table.index) == ["2", "1", "uniform"]
    assert comparison.table.elpd["uniform"] == pytest.approx(-115 * np.log(360))
    assert {len(model.data) for model, _ in comparison.fits.values()} == {115}
    assert "probability" not in comparison.table
    assert comparison.table.weight.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="without group effects"):
        compare_k(formula, data, [1, 2], k_prior={1: 1, 2: 1}, **options)


def test_compare_k_keeps_other_candidates_after_failed_fit(data, capsys):
    """mode=50 does not exist, so every candidate fails except the uniform, which has no modes."""
    options = {**SHORT_FIT_OPTIONS, "progressbar": True, "units": "degrees", "uniform": True}
    with pytest.warns(cm.MixtureWarning, match=r"'2\+uniform' is unranked.*mode=50"):
        comparison = compare_k("y ~ 1", data, [0, 2], mode=50, **options)
    assert list(comparison.fits) == ["uniform"]
    assert comparison.table.findings["2+uniform"].startswith("failed")
    assert comparison.table.elpd.isna().tolist() == [False, True]
    assert "2 of 2" in capsys.readouterr().out
    with pytest.raises(ValueError, match="mode=50"):
        compare_k("y ~ 1", data, [1, 2], mode=50, **options)


def test_cross_validate_keeps_other_folds_after_failed_fold(data):
    data = data.assign(light=np.select([data.animal == "a", data.x > 0], ["red", "on"], "off"))
    model = cm.Model("y ~ light", data, "vonmises_mixtureK", k=1, units="degrees")
    with pytest.warns(cm.MixtureWarning, match="has not seen: 'red'"):
        scores = cross_validate(model, "animal", **SHORT_FIT_OPTIONS)
    assert scores.elpd.isna().tolist() == [True] + [False] * 5


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        # A scheduler on loopback, and one worker process.
        settings = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "threads_per_worker": 2,
        }
        with (
            distributed.LocalCluster(n_workers=1, **settings) as cluster,
            cluster.get_client() as client,
        ):
            yield client.get_executor()
    elif request.param == "threads":
        with ThreadPoolExecutor(3) as pool:
            yield pool
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool


def test_compare_k_result_is_independent_of_executor(data, executor):
    def halve_values(x):  # a local function, which the standard pickle cannot serialize
        return x / 2

    options = {
        "uniform": False,
        "leave_out": "animal",
        "folds": 2,
        "units": "degrees",
        **SHORT_FIT_OPTIONS,
    }
    formula = bmb.Formula("y ~ 1", "kappa ~ halve_values(x)")
    expected = compare_k(formula, data, [1, 2], **options)
    actual = compare_k(formula, data, [1, 2], executor=executor, **options)
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(
        cm.summary(*actual.recommended), cm.summary(*expected.recommended)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 3}, "k=3 must list"),
        ({"k": []}, "must list"),
        ({"k": [1, -1]}, "k=-1"),
        ({"uniform": "both"}, "uniform='both'"),
        ({"k_prior": {1: 1}}, "positive number for each k"),
        ({"family": "vonmises_uniform"}, "chooses the families"),
        ({"leave_out": "anmal"}, "Did you mean 'animal'"),
        ({"leave_out": "animal", "folds": 1}, "folds=1"),
        ({"executor": 4}, "not int"),
        ({"inference_method": "map"}, "at least 200 draws"),
        ({"priors": {"kapa": 3}}, "kapa"),
    ],
)
def test_compare_k_rejects_invalid_options(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare_k("y ~ 1", data, units="degrees", **options)
