"""The mode search subsamples rows, and must still cover every factor level."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference

import bambi_circmix as cm
from bambi_circmix._utils.indices import select_stratified_indices

LAPLACE_OPTIONS = {"random_seed": 0, "progressbar": False, "inference_method": "laplace"}


@pytest.mark.parametrize("max_count", [32, 200])
def test_stratified_indices_cover_both_halves_of_each_cycle(max_count):
    """Each animal has 100 control rows followed by 100 treated rows."""
    for animal_count in range(1, 400):
        indices = select_stratified_indices(animal_count * 200, max_count)
        assert len(np.unique(indices)) == min(max_count, animal_count * 200)
        assert 0.15 < np.mean(indices % 200 < 100) < 0.85, animal_count


@pytest.mark.parametrize(
    "treatment",
    [
        pytest.param(np.arange(34 * 40) // 20 % 2, id="34 cycles"),
        pytest.param((np.arange(20_000) // 40 == 77).astype(int), id="rare level"),
    ],
)
def test_ambiguous_pairing_is_reported_for_any_row_order(treatment):
    """The treatment rotates two equal, opposite components by 90°, so both pairings fit."""
    rng = np.random.default_rng(0)
    row_index = np.arange(len(treatment))
    data = pd.DataFrame({"treatment": treatment, "x": rng.normal(size=len(row_index))})
    data["y"] = rng.vonmises(np.pi * (row_index + treatment / 2), 10)
    model = cm.Model(bmb.Formula("y ~ treatment", "kappa ~ x"), data, "vonmises_mixture2")
    with pytest.warns(cm.MixtureWarning, match="Another solution"):
        model.fit(**LAPLACE_OPTIONS)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", ["y ~ treatment", "y ~ treatment + (1|animal)"])
def test_components_are_paired_in_rare_level_of_large_data(formula, seed):
    """One animal in 500 is rotated by 150°; the weights and kappas identify the components."""
    rng = np.random.default_rng(seed)
    row_index = np.arange(30_000)
    data = pd.DataFrame(
        {"animal": row_index // 60, "treatment": (row_index // 60 == 77).astype(int)}
    )
    is_minor_component = rng.random(len(row_index)) < 0.2
    data["y"] = rng.vonmises(
        np.where(is_minor_component, 3.5, 1.0) + 2.6 * data.treatment,
        np.where(is_minor_component, 5, 20),
    )
    model = cm.Model(formula, data, "vonmises_mixture2")
    draws = model.fit(**LAPLACE_OPTIONS | {"inference_method": "map"})["posterior"]
    for name in ("treatment", "mu2_treatment"):
        assert abs(compute_angular_difference(draws[name].item(), 2.6)) < 0.5
