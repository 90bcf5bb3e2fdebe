"""Simulation-based calibration (Talts et al. 2018) of each family, with group effects.

python benchmarks/calibration.py [--runs 150]

Truths come from the default priors as docs/priors.md states them, drawn here with NumPy alone.
The quantities are invariant to label permutations and to adding a period to an angle.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor

import bambi as bmb
import numpy as np
import pandas as pd
from designs import TWO_PI
from scipy import stats
from scipy.special import i0e, softmax

import bambi_circmix as cm

FAMILIES = {"vonmises_uniform": (1, 2), "vonmises_mixture2": (2, 2), "vonmises_mixtureK": (3, 3)}
FORMULAS = "y ~ 1 + (1|animal)", "kappa ~ 1 + (1|animal)", "weight ~ treatment + (1|animal)"
ANIMAL_COUNT = 8
ROWS_PER_ANIMAL = 16
THINNED_DRAW_COUNT = 199
ANIMAL_INDEX = np.arange(ANIMAL_COUNT * ROWS_PER_ANIMAL) // ROWS_PER_ANIMAL
TREATMENT = np.arange(ANIMAL_COUNT * ROWS_PER_ANIMAL) % 2


def sample_prior(rng, k, component_count):
    """Return each role's intercept, sd and animal effects, with components on the last axis."""
    kappa = rng.lognormal(np.where(rng.random(k) < 0.15, 6, 2), 1.3)
    intercepts_and_sds = {
        "mu": (rng.uniform(0, TWO_PI, k), 0.08 * TWO_PI / k * rng.standard_t(4, k)),
        "kappa": (kappa + np.log(-np.expm1(-kappa)), (1 + 0.15 * kappa) * rng.standard_t(4, k)),
        "weight": (np.log(rng.dirichlet(np.ones(component_count))), 1.25 * rng.standard_t(4, 1)),
    }
    truth = {}
    for role, (intercept, sd) in intercepts_and_sds.items():
        # The sd of a weight is that of a difference between two components.
        component_sd = abs(sd) / (2**0.5 if role == "weight" else 1)
        truth[role] = (
            intercept,
            abs(sd),
            component_sd * rng.normal(size=(ANIMAL_COUNT, len(intercept))),
        )
    slope = rng.normal(0, 1.5 / 2**0.5, component_count)
    return truth, slope


def iterate_posterior_draws(idata, k, component_count):
    """Yield thinned draws in the form of `sample_prior`."""
    draws = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    draws = draws.isel(
        sample=np.linspace(0, draws.sizes["sample"] - 1, THINNED_DRAW_COUNT).astype(int)
    )

    def read_term(role, term):
        parameter_count = component_count - 1 if role == "weight" else k
        names = [f"{role}{j + 1 if parameter_count > 1 else ''}_" for j in range(parameter_count)]
        names[0] = "" if role == "mu" else names[0]
        values = [draws[name + term].transpose("sample", ...).values for name in names]
        if role == "weight" and "sigma" not in term:
            values.append(np.zeros_like(values[0]))
        return np.stack(values, axis=-1)

    terms = "Intercept", "1|animal_sigma", "1|animal"
    role_draws = {
        role: [read_term(role, term) for term in terms] for role in ("mu", "kappa", "weight")
    }
    slopes = read_term("weight", "treatment")
    role_draws["weight"][0] += slopes / 2  # the prior's intercept lies between the treatments
    for i, slope in enumerate(slopes):
        yield {role: [x[i] for x in values] for role, values in role_draws.items()}, slope


def compute_row_parameters(truth, slope):
    mu, kappa, logits = (
        intercept + effects[ANIMAL_INDEX] for intercept, _, effects in truth.values()
    )
    return mu, np.logaddexp(0, kappa), softmax(logits + np.outer(TREATMENT - 0.5, slope), axis=1)


def compute_mixture_density(angle, mu, kappa, weight):
    k = mu.shape[-1]
    directed_density = weight[..., :k] * np.exp(kappa * (np.cos(angle - mu) - 1)) / i0e(kappa)
    return (directed_density.sum(axis=-1) + weight[..., k:].sum(axis=-1)) / TWO_PI


def compute_quantities(truth, slope, y):
    row_parameters = compute_row_parameters(truth, slope)
    mu = truth["mu"][0]
    kappa = np.logaddexp(0, truth["kappa"][0])
    weight = truth["weight"][0]
    weight = softmax(weight)
    return {
        "log-likelihood": np.log(compute_mixture_density(y[:, None], *row_parameters)).sum(),
        "typical density at 0": compute_mixture_density(0, mu, kappa, weight),
        "one animal's density at 1": compute_mixture_density(1, *(x[0] for x in row_parameters)),
        "sum of sin mu": np.sin(mu).sum(),
        "largest kappa": kappa.max(),
        "largest weight": weight[: len(mu)].max(),
        "range of treatment effects": np.ptp(slope),
        "largest sd of mu": truth["mu"][1].max(),
        "largest sd of kappa": truth["kappa"][1].max(),
        "sd of weight": truth["weight"][1].max(),
    }


def compute_ranks(family, seed):
    warnings.simplefilter("ignore", cm.MixtureWarning)
    k, component_count = FAMILIES[family]
    rng = np.random.default_rng([k, seed])
    truth = sample_prior(rng, k, component_count)
    mu, kappa, weight = compute_row_parameters(*truth)
    label = (weight.cumsum(axis=1) < rng.random((len(mu), 1))).sum(axis=1)
    indices = np.arange(len(mu)), np.minimum(label, k - 1)
    y = rng.vonmises(mu[indices], np.where(label < k, kappa[indices], 0))
    data = pd.DataFrame({"y": y, "animal": ANIMAL_INDEX, "treatment": TREATMENT})
    model = cm.Model(bmb.Formula(*FORMULAS), data, family, k=k if k > 2 else None)
    idata = model.fit(random_seed=seed, cores=1, progressbar=False)
    posterior_quantities = pd.DataFrame(
        compute_quantities(*draw, y) for draw in iterate_posterior_draws(idata, k, component_count)
    )
    return (posterior_quantities < pd.Series(compute_quantities(*truth, y))).sum()


def report_ranks(family, rank_table):
    """Test every quantity at the 5% level, Bonferroni-corrected over quantities and families."""
    covered_counts = ((rank_table >= 10) & (rank_table < 190)).sum()
    table = pd.DataFrame(
        {
            "uniform_p": [
                stats.chisquare(np.bincount(rank_table[name] // 20, minlength=10)).pvalue
                for name in rank_table
            ],
            "coverage": covered_counts / len(rank_table),
            "coverage_p": [stats.binomtest(n, len(rank_table), 0.9).pvalue for n in covered_counts],
        }
    )
    passed = table[["uniform_p", "coverage_p"]].min().min() > 0.05 / (len(table) * len(FAMILIES))
    print(f"{family}: {'passes' if passed else 'FAILS'}\n{table.round(3)}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--first", type=int, default=0, help="the first run's seed")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.runs)
    with ProcessPoolExecutor(args.workers) as pool:
        for family in args.families:
            report_ranks(family, pd.DataFrame(pool.map(compute_ranks, [family] * args.runs, seeds)))
