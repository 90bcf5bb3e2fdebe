"""Columns that a family names: non-targets, known labels and group-level membership."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import QUICK_FIT_OPTIONS, build_synthetic_posterior, compute_angular_difference
from scipy import special, stats
from structures import NON_TARGETS, STRUCTURES, build_structure_data

import bambi_circmix as cm
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference import group_modes, group_proposals
from bambi_circmix.inference.parameterization import Parameterization
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.posterior.metadata import build_fit_attributes

DATA = build_structure_data()
FIT_OPTIONS = {"random_seed": 1, "progressbar": False}


def test_rows_without_non_targets_are_kept_with_zero_swap_weight():
    model = cm.Model(
        "y ~ 0 + offset(target)", DATA, non_targets=NON_TARGETS, units=360, dropna=True
    )
    idata = build_synthetic_posterior(model)
    has_no_non_targets = DATA[NON_TARGETS].isna().all(axis=1)
    membership = cm.membership(model, idata)
    assert membership.index.equals(DATA.index)
    assert membership.p_swap[has_no_non_targets].max() == 0
    assert membership.p_swap[~has_no_non_targets].min() > 1e-6
    weights = cm.components(model, idata, data=DATA).query("component == 'swap'")["mean"]
    assert (weights == 0).tolist() == has_no_non_targets.tolist()
    # The swap weight does not depend on the number of non-targets.
    assert weights[~has_no_non_targets.to_numpy()].to_numpy() == pytest.approx(weights.max())
    coefficients = {"kappa_Intercept": 9, "weight1_Intercept": 0, "weight2_Intercept": 3}
    assert "swap" not in set(cm.simulate(model, coefficients).component[has_no_non_targets])


def test_check_reports_non_targets_in_other_units():
    model = cm.Model(
        "y ~ 0",
        DATA.assign(non_target2=np.radians(DATA.non_target2)),
        non_targets=NON_TARGETS,
        units=360,
    )
    findings = cm.check(model, build_synthetic_posterior(model)).query("check == 'units'")
    assert "'non_target2'" in findings.finding[findings.serious].item()


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(
    ("formula", "message"),
    [("error ~ 0", "from 'colour', but the non"), ("y ~ 0 + offset(colour)", "but 'y' is not")],
)
def test_fit_warns_of_non_targets_with_different_reference(formula, message, relative):
    rng = np.random.default_rng(0)
    row_count = 600
    colour, *non_targets = rng.uniform(0, 360, (4, row_count))
    guess = rng.uniform(0, 360, row_count)
    noise = np.degrees(rng.vonmises(0, 10, row_count))
    labels = rng.choice(3, row_count, p=[0.7, 0.15, 0.15])
    y = (np.choose(labels, [colour, non_targets[0], guess]) + noise) % 360
    data = pd.DataFrame(
        {"y": y, "colour": colour, "error": compute_angular_difference(y, colour, 360)}
    )
    data = data.assign(
        minus=-data.error, size=data.error.abs(), trial=np.arange(row_count), blank=np.nan
    )
    data[NON_TARGETS] = np.transpose(
        [compute_angular_difference(x, colour, 360) if relative else x for x in non_targets]
    )
    differences = compute_angular_difference(
        data[NON_TARGETS].to_numpy(), data[[formula.split()[0]]].to_numpy(), 360
    )
    data["first"] = differences[:, 0]
    data["nearest"] = differences[np.arange(row_count), np.abs(differences).argmin(axis=1)]
    model = cm.Model(formula, data, non_targets=NON_TARGETS, units="degrees")
    if relative == formula.startswith("error"):
        swap_probabilities = cm.membership(model, model.fit(**FIT_OPTIONS)).p_swap
        assert swap_probabilities.mean() == pytest.approx(0.15, abs=0.05)
    else:
        with pytest.warns(cm.MixtureWarning, match=message):
            model.fit(**FIT_OPTIONS)


def test_check_accepts_constant_non_targets():
    data = DATA.assign(non_target1=90.0, non_target2=180.0, non_target3=270.0)
    model = cm.Model("y ~ 0 + offset(target)", data, non_targets=NON_TARGETS, units="degrees")
    assert "non_targets" not in set(cm.check(model, build_synthetic_posterior(model)).check)


def test_density_and_plot_fit_support_target_relative_angles():
    relative_data = DATA.assign(
        y=DATA.y - DATA.target,
        **{
            column: compute_angular_difference(DATA[column], DATA.target, 360)
            for column in NON_TARGETS
        },
    )
    model = cm.Model("y ~ 0 + offset(target)", DATA, non_targets=NON_TARGETS, units=360)
    relative_model = cm.Model("y ~ 0", relative_data, non_targets=NON_TARGETS, units=360)
    idata = build_synthetic_posterior(model, {"kappa_Intercept": 9})
    pd.testing.assert_frame_equal(
        cm.density(model, idata, relative=True), cm.density(relative_model, idata)
    )
    axes = [
        cm.plot_fit(plotted_model, idata, ax=Figure().add_subplot()).axes[0]
        for plotted_model in (model, relative_model)
    ]
    np.testing.assert_allclose(*(ax.collections[0].get_paths()[0].vertices for ax in axes))


@pytest.mark.parametrize(
    ("shape", "kappa"),
    [("vonmises", 0.5), ("vonmises", 300), ("wrapped_cauchy", 9), ("wrapped_cauchy", 1e4)],
)
@pytest.mark.parametrize("relative", [False, True])
def test_density_matches_scipy_with_row_specific_targets(shape, kappa, relative):
    rng = np.random.default_rng(0)
    angles = np.linspace(-3, 3, 40)
    y, target, non_target = rng.uniform(-np.pi, np.pi, (3, 900))
    data = pd.DataFrame(
        {"y": y, "target": target / 2, "non_target": non_target, "n": rng.integers(1, 4, 900)}
    )
    data.loc[::3, "non_target"] = np.nan
    data["half"] = data.index % 2
    priors = {"kappa": kappa, "weight1": np.log(2), "weight2": 0}
    model = cm.Model(
        "weighted(y, n) ~ 0 + offset(target)",
        data,
        priors=priors,
        non_targets="non_target",
        shape=shape,
    )
    actual = cm.density(
        model, model.fit(**QUICK_FIT_OPTIONS), at=angles, by="half", relative=relative
    )

    def compute_component_density(centre):
        reference = data.target.values if relative else 0
        x = (angles[:, None] + reference - centre.fillna(0).values) % (2 * np.pi)
        if shape == "vonmises":
            return stats.vonmises.pdf(x, kappa)
        rho = (np.hypot(1, kappa) - 1) / kappa
        return stats.wrapcauchy.pdf(x, rho)

    non_target_count = data.non_target.notna().values.astype(int)
    row_densities = (
        2 * compute_component_density(data.target)
        + non_target_count * compute_component_density(data.non_target)
        + 1 / (2 * np.pi)
    ) / (3 + non_target_count)
    expected = [np.average(row_densities[:, half::2], 1, data.n[half::2]) for half in (0, 1)]
    np.testing.assert_allclose(actual["mean"], np.ravel(expected), rtol=1e-6)


def test_numeric_set_size_uses_matching_non_targets():
    data = DATA.assign(size=1 + DATA[NON_TARGETS].notna().sum(axis=1))
    model = cm.Model(
        bmb.Formula("y ~ 0", "weight ~ size"), data, non_targets=NON_TARGETS, units=360
    )
    idata = build_synthetic_posterior(model)
    swap_weights = cm.components(model, idata, by="size").query("component == 'swap'")["mean"]
    contrasts = cm.contrast(model, idata, "size", levels=[1, 4])
    weight_difference = contrasts.query("component == 'swap'")["mean"]
    assert weight_difference.item() == pytest.approx(swap_weights.iloc[3])
    model.predict(idata, data=pd.DataFrame({"size": [2, 3]}))  # as bmb.interpret does
    assert idata["posterior"]["weight2"].shape[-1] == 2


def test_cross_validate_is_invariant_to_label_choice_and_whitespace():
    data = simulate_groups(np.random.default_rng(0), per_group=True, animal_count=8)
    scores = []
    data["animal"] = "b" + data.animal.astype(str)
    for label, suffix in (("1", ""), ("2", " ")):
        labelled_data = data.assign(known=np.where(data.animal == "b0", label, None))
        labelled_data.loc[20, "animal"] += suffix
        model = cm.Model("y ~ 1", labelled_data, "vonmises_mixture2", labels="known")
        scores.append(cm.cross_validate(model, "animal", folds=2, **QUICK_FIT_OPTIONS).elpd)
    assert scores[0]["b0"] == pytest.approx(scores[1]["b0"], abs=0.01)
    assert len(scores[1]) == 8


def test_fit_combines_fixed_components_with_group_effects():
    rng = np.random.default_rng(0)
    animal = np.arange(300) // 30
    data = pd.DataFrame({"y": rng.vonmises(np.tile([1.5, 0, 3], 100), 8), "animal": animal})
    priors = {"mu2": 0, "mu3": 3, "kappa": 8}
    model = cm.Model(
        bmb.Formula("y ~ 1", "mu1 ~ (1|animal)"), data, "vonmises_mixtureK", priors, k=3
    )
    assert cm.summary(model, model.fit(**FIT_OPTIONS))["mean"]["Intercept"] == pytest.approx(
        1.5, abs=0.1
    )


def test_sector_probability_treats_non_targets_as_uniform():
    priors = {"kappa": 400, "weight1": 0, "weight2": np.log(2)}
    model = cm.Model("y ~ 0", DATA, non_targets=NON_TARGETS, units=360, priors=priors)
    actual = cm.sector_probability(model, model.fit(**QUICK_FIT_OPTIONS), -18, 18)["mean"].item()
    assert actual == pytest.approx(0.25 + 0.75 * 0.1)


def test_swap_model_matches_bmm_on_bays_data(real_data):
    terms = "0 + set_size + (0 + set_size|id)"
    formula = bmb.Formula("response ~ 0 + offset(target)", f"kappa ~ {terms}", f"weight ~ {terms}")
    family = cm.vonmises_uniform(non_targets=[f"non_target_{j}" for j in range(1, 6)])
    model = cm.Model(formula, real_data("bays_2009.csv"), family, categorical="set_size")
    weights = cm.components(model, model.fit(**FIT_OPTIONS)).query("parameter == 'weight'")
    rates = weights.pivot(index="set_size", columns="component", values="mean")
    assert rates.swap.tolist() == pytest.approx([0, 0.03, 0.115, 0.28], abs=0.03)
    assert rates.uniform.tolist() == pytest.approx([0.01, 0.05, 0.16, 0.14], abs=0.03)


def test_check_accepts_bays_data_without_set_size_predictor(real_data):
    non_targets = [f"non_target_{j}" for j in range(1, 6)]
    data = real_data("bays_2009.csv")
    relative_data = data.assign(
        **{
            column: compute_angular_difference(data[column], data.target)
            for column in ["response", *non_targets]
        }
    )
    for formula, rows in [("response ~ 0 + offset(target)", data), ("response ~ 0", relative_data)]:
        model = cm.Model(formula, rows, non_targets=non_targets)
        assert cm.check(model, model.fit(**FIT_OPTIONS)).empty


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_known_labels_determine_component_order(row_count):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 3, row_count)
    data = pd.DataFrame({"y": rng.vonmises(np.take([5.0, 3.0, 1.0], label), 12) % (2 * np.pi)})
    labelled_indices = np.flatnonzero(label == 0)[:2]
    data.loc[labelled_indices, "known"] = 1
    model = cm.Model("y ~ 1", data, "vonmises_mixtureK", k=3, labels="known")
    idata = model.fit(**FIT_OPTIONS)
    means = cm.components(model, idata).query("parameter == 'mu'")["mean"]
    assert means.tolist() == pytest.approx([5, 1, 3], abs=0.15)  # unlabelled: sorted by mean
    assert (cm.membership(model, idata, data=data.loc[labelled_indices]).p_1_lower == 1).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda column: column.astype("Int64"),
        lambda column: column.map({1: " 1", 2: "2"}).fillna(""),
        lambda column: column.astype("category"),
    ],
)
def test_labels_accept_numeric_text_and_categorical_dtypes(convert):
    model = STRUCTURES["labels"].build_model(DATA)
    converted_model = STRUCTURES["labels"].build_model(DATA.assign(known=convert(DATA.known)))
    idata = build_synthetic_posterior(model)
    pd.testing.assert_frame_equal(
        cm.membership(converted_model, idata), cm.membership(model, idata)
    )


def simulate_groups(rng, per_group, animal_count=24, rows_per_animal=12):
    animal = np.arange(animal_count * rows_per_animal) // rows_per_animal
    if per_group:
        is_first_component = (rng.random(animal_count) < 0.6)[animal]
    else:
        is_first_component = rng.random(len(animal)) < 0.6
    y = rng.vonmises(np.where(is_first_component, 1.0, 2.4), 4) % (2 * np.pi)
    return pd.DataFrame({"y": y, "animal": animal, "truth": np.where(is_first_component, "1", "2")})


@pytest.fixture(scope="module")
def group_label_fit():
    data = simulate_groups(np.random.default_rng(0), per_group=True)
    model = cm.Model("y ~ 1", data, "vonmises_mixture2", per="animal")
    return data, model, model.fit(**FIT_OPTIONS)


def test_group_membership_is_recovered_with_overlapping_components(group_label_fit):
    data, model, idata = group_label_fit
    membership = cm.membership(model, idata)
    assert membership.component.equals(data.groupby("animal").truth.first().rename("component"))
    assert membership.entropy.max() < 0.05
    assert cm.membership(model, idata, by="truth").n.sum() == 24
    assert cm.loo(model, idata).index.equals(membership.index)


@pytest.mark.parametrize("per", [None, "animal"])
def test_groups_outside_search_subset_do_not_favour_large_sd(per):
    rng = np.random.default_rng(0)
    animal = np.arange(6000) // 20
    mu = (1.1 + 2.6 * (np.arange(300) % 2) + rng.normal(0, 0.2, 300))[animal]
    data = pd.DataFrame({"y": rng.vonmises(mu, 6.5), "animal": animal})
    parameterization = Parameterization(
        CoefficientLayout(cm.Model("y ~ (1|animal)", data, "vonmises_mixture2", per=per))
    )
    posterior = Posterior(parameterization, np.arange(800))
    effects = np.zeros(600)
    small_sd_mode, large_sd_mode = (
        posterior.find_local_mode(np.r_[1.1, 3.7, 6, 6, 0, sd, sd, effects]) for sd in (0.2, 2.6)
    )
    assert large_sd_mode.log_mass < small_sd_mode.log_mass + 1


def test_predict_keeps_known_group_label_and_draws_one_per_new_group(group_label_fit):
    data, model, idata = group_label_fit
    second_component_animal = data.animal[data.truth == "2"].iloc[0]
    new_data = pd.DataFrame({"animal": np.repeat([second_component_animal, 99], 40)})
    predictions = model.predict(idata, "response", new_data, inplace=False, random_seed=0)
    means = np.angle(
        np.exp(1j * predictions["posterior_predictive"]["y"].values).reshape(-1, 2, 40).sum(2)
    )
    is_near_second_mean = np.abs(compute_angular_difference(means, 2.4)) < 0.45
    assert is_near_second_mean[:, 0].mean() > 0.99
    assert 0.2 < is_near_second_mean[:, 1].mean() < 0.6
    is_near_first_mean = np.abs(compute_angular_difference(means, 1.0)) < 0.45
    assert (is_near_second_mean | is_near_first_mean).mean() > 0.99
    densities = cm.density(model, idata, by="animal", at=[1.0, 2.4])
    group_density = densities.query("animal == @second_component_animal")["mean"]
    assert group_density.iloc[1] > 10 * group_density.iloc[0]


@pytest.mark.parametrize("step", [None, 0.5])
def test_fitted_rows_count_once_when_combined_with_new_rows(step):
    data = simulate_groups(
        np.random.default_rng(0), per_group=True, animal_count=6, rows_per_animal=3
    )
    if step:
        data["y"] = (data.y / step).round() * step
    fitted_rows = data[data.index % 3 > 0].query("animal < 5")
    new_rows = data[data.index % 3 == 0]
    priors = {"mu1": 1, "mu2": 2, "kappa": 2, "weight": 0.3}
    model = cm.Model("y ~ 1", fitted_rows, "vonmises_mixture2", priors, per="animal", resolution=0)
    idata = model.fit(**QUICK_FIT_OPTIONS)

    def compute_joint_log_density(rows):
        log_densities = pd.DataFrame(stats.vonmises.logpdf(rows[["y"]], 2, [1, 2]), rows.animal)
        group_sums = log_densities.groupby("animal").sum().reindex(range(6), fill_value=0)
        return group_sums + np.log([0.3, 0.7])

    all_rows = pd.concat([fitted_rows, new_rows])
    duplicate_row = fitted_rows[:1].set_axis([99])
    partial_rows = pd.concat([fitted_rows[::2], new_rows])
    cases = [
        (new_rows, all_rows),
        (all_rows, all_rows),
        (fitted_rows[::2], fitted_rows),
        (partial_rows, all_rows),
    ]
    cases += [
        (input_rows.reset_index(drop=True), counted_rows) for input_rows, counted_rows in cases[:3]
    ]
    cases.append((duplicate_row, pd.concat([fitted_rows, duplicate_row])))
    for input_rows, counted_rows in cases:
        actual = cm.membership(model, idata, data=input_rows).p_1
        expected = special.softmax(compute_joint_log_density(counted_rows), axis=1)[actual.index, 0]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    new_idata = model.compute_log_likelihood(idata, new_rows, inplace=False)
    log_marginal_all = special.logsumexp(compute_joint_log_density(all_rows), axis=1)
    log_marginal_fitted = special.logsumexp(compute_joint_log_density(fitted_rows), axis=1)
    expected = log_marginal_all - log_marginal_fitted
    np.testing.assert_allclose(new_idata["log_likelihood"]["y"][0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("index", "transform", "first_angle_count", "second_angle_count"),
    [
        (None, lambda rows: rows.assign(n=[0, 1, 2, 1]), 3, 5),
        (None, lambda rows: rows[:1].assign(n=0), 2, 2),
        ([7] * 4, lambda rows: rows[:1], 2, 2),
        (list("abcd"), lambda rows: rows[1:].reset_index(), 2, 2),
    ],
    ids=["different counts", "zero count", "duplicate index", "reset index"],
)
def test_repeated_row_matching_handles_counts_and_index(
    index, transform, first_angle_count, second_angle_count
):
    data = pd.DataFrame({"animal": 0, "y": [1.0, 1, 1.8, 1.8], "n": 1}, index)
    priors = {"mu1": 1, "mu2": 2, "kappa": 2, "weight": 0.5}
    model = cm.Model("weighted(y, n) ~ 1", data, "vonmises_mixture2", priors, per="animal")
    log_densities = stats.vonmises.logpdf([[1], [1.8]], 2, [1, 2])
    actual = cm.membership(model, model.fit(**QUICK_FIT_OPTIONS), data=transform(data)).p_1.item()
    assert actual == pytest.approx(
        special.softmax([first_angle_count, second_angle_count] @ log_densities)[0]
    )


def test_fitted_group_label_applies_to_new_rows():
    data = pd.DataFrame({"animal": [0, 0, 1, 1], "y": 2.5, "known": [1, None, None, None]})
    priors = {"mu1": 1, "mu2": 2, "kappa": 2, "weight": 0.3}
    model = cm.Model("y ~ 1", data, "vonmises_mixture2", priors, per="animal", labels="known")
    idata = model.fit(**QUICK_FIT_OPTIONS)
    for input_rows in (data.drop(columns="known"), data[1:], data.assign(y=2.6, known=None)):
        assert cm.membership(model, idata, data=input_rows).p_1.round(1).tolist() == [1, 0]
    expected, actual = (model.compute_log_likelihood(idata, rows, False) for rows in (None, data))
    np.testing.assert_allclose(
        actual["log_likelihood"]["y"], expected["log_likelihood"]["y"], 1e-12
    )
    for input_rows in (data[:1], data[1:2]):
        with pytest.raises(
            ValueError, match="'known' contradicts the labels that were fitted for 0"
        ):
            cm.membership(model, idata, data=input_rows.assign(known=2))


def test_simulate_and_prior_predictive_draw_one_label_per_group(group_label_fit):
    model = cm.Model(
        "y ~ 1",
        group_label_fit[0],
        "vonmises_mixture2",
        {"mu1": 1, "mu2": 4, "kappa": 99},
        per="animal",
    )
    simulated = cm.simulate(model, {"weight_Intercept": 0})
    assert (simulated.groupby("animal").component.nunique() == 1).all()
    responses = model.prior_predictive(20, random_seed=0)["prior_predictive"]["y"].values
    first_component_fraction = (responses.reshape(20, 24, 12) < 2.5).mean(axis=2)
    assert set(first_component_fraction.ravel()) == {0, 1}


@pytest.mark.parametrize("true_family", ["per_group", "per_row"])
def test_compare_families_distinguishes_row_and_group_labels(true_family):
    data = simulate_groups(np.random.default_rng(1), true_family == "per_group")
    families = {"per_row": cm.vonmises_mixture2(), "per_group": cm.vonmises_mixture2(per="animal")}
    table = cm.compare_families("y ~ 1", data, families, folds=4, **QUICK_FIT_OPTIONS).table
    assert table.index[0] == true_family
    assert table.elpd_diff.iloc[1] < -2 * table.dse.iloc[1]


@pytest.mark.parametrize(
    ("k", "options"), [(2, {"per": "animal"}), (2, {}), (3, {})], ids=["per", "two", "three"]
)
def test_group_updates_preserve_conditional_posterior(k, options):
    """The reference is importance sampling from the prior, at fixed population parameters."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": [1.5, 1.9, 1.7, 0.4, 2.9, 0.6], "animal": [0, 0, 0, 1, 1, 1]})
    formula = bmb.Formula("y ~ (1|animal)", "kappa ~ (1|animal)", "weight ~ (1|animal)")
    layout = CoefficientLayout(cm.Model(formula, data, "vonmises_mixtureK", k=k, **options))
    parameterization = Parameterization(layout)
    posterior = Posterior(parameterization)
    parameters = np.r_[
        1.0 + 1.5 * np.arange(k), 3.0 + 2 * np.arange(k), np.zeros(parameterization.size - 2 * k)
    ]
    parameters[2 * k] = 0.5
    parameters[parameterization.common_count : parameterization.population_count] = np.linspace(
        0.4, 1.3, parameterization.population_count - parameterization.common_count
    )
    effect_indices = parameterization.get_effect_indices("animal")

    prior_draws = np.tile(parameters, (200_000, 1))
    prior_draws[:, parameterization.population_count :] = parameters[
        parameterization.group_prior.sd_indices
    ] * rng.normal(size=(len(prior_draws), len(parameterization.group_prior.sd_indices)))
    coefficient_draws = parameterization.to_coefficients @ prior_draws.T
    group_likelihoods = [
        build_design(layout, subset=np.flatnonzero(data.animal == group)).latent for group in (0, 1)
    ]
    importance_weights = [
        special.softmax(likelihood.compute_total_log_likelihood(coefficient_draws))
        for likelihood in group_likelihoods
    ]

    preconditioner = posterior.build_preconditioner(
        parameters, posterior.compute_information(parameters)
    )
    proposal = group_modes.build_mode_jump_proposal(
        posterior, preconditioner, parameters, prior_draws[:200].reshape(2, 100, -1), "animal", rng
    )[0]
    assert len(proposal.label_swaps.effect_matrix) == k * (k - 1) // 2
    conditional_means = group_proposals.compute_conditional_means(
        posterior.arrays, preconditioner, parameters
    )
    draws = []
    for _ in range(30_000):
        group_proposals.update_group_effects(
            posterior.arrays, proposal, parameters, conditional_means, rng
        )
        draws.append(parameters.copy())
    for indices, weight in zip(effect_indices, importance_weights, strict=True):
        for function in (np.sin, np.cos):  # effects on a mean are defined modulo 2π
            actual = function(np.array(draws)[:, indices]).mean(axis=0)
            np.testing.assert_allclose(
                actual, weight @ function(prior_draws[:, indices]), atol=0.025
            )


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y ~ 1"], {"labels": "known"}, r"'known' holds '2', '1', but the components are \['dir"),
        (["y ~ 1"], {"labels": "knwon"}, "Did you mean 'known'"),
        (["y ~ 1"], {"non_targets": "non_target3", "labels": "swap"}, "'swap' in 36 rows"),
        (["y ~ 1"], {"non_targets": "code"}, "'code' has 48 values beyond"),
        (
            ["y ~ offset(target)"],
            {"non_targets": ["target", *NON_TARGETS]},
            "'target' is the target",
        ),
        (["y ~ 1"], {"non_targets": "filled"}, "'filled' is exactly 0 in 12 rows"),
        (["I(y - target) ~ 0"], {"non_targets": NON_TARGETS}, r"offset\(target\)"),
        (["y ~ 1", "weight ~ x"], {"per": "animal"}, "'x' varies within 'animal'"),
        (["y ~ 1"], {"per": "known"}, "missing values in 'known'"),
        (["y ~ 1"], {"per": "sex", "labels": "both"}, "several components to one 'sex'"),
    ],
)
def test_model_rejects_invalid_latent_covariates(formulas, options, message):
    data = DATA.assign(
        swap="swap",
        code=999,
        filled=DATA.non_target1.fillna(0),
        both=np.repeat(["directed", "uniform"], 24),
    )
    with pytest.raises(ValueError, match=message):
        cm.Model(bmb.Formula(*formulas), data, units="degrees", **options)


def test_cross_validate_rejects_folds_that_split_groups():
    with pytest.raises(ValueError, match="would split"):
        cm.cross_validate(STRUCTURES["per"].build_model(DATA), "n")


@pytest.mark.parametrize(
    "options",
    [{"labels": "known"}, {"per": "animal"}, {"resolution": 22.5}, {"shape": "wrapped_cauchy"}],
)
def test_summary_rejects_draws_from_different_structure(options):
    models = [
        cm.Model("y ~ 1", DATA, "vonmises_mixture2", units=360, **{"resolution": 0} | overrides)
        for overrides in ({}, options)
    ]
    for fitted_model, other_model in (models, models[::-1]):
        idata = build_synthetic_posterior(fitted_model)
        idata["posterior"].attrs |= build_fit_attributes(CoefficientLayout(fitted_model))
        with pytest.raises(ValueError, match=f"differ in {min(options)}="):
            cm.summary(other_model, idata)
