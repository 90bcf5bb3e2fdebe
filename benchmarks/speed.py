"""Compare with hand-written PyMC and NumPy, as ratios within one run.

python benchmarks/speed.py [--animals 25] [--each 60]
"""

import argparse
import subprocess
import sys

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from experiments import FULL_FORMULA, measure_memory, measure_time, simulate_experiment
from scipy.special import expit, i0e

import bambi_circmix as cm

_IMPORT_SCRIPT = """
import bambi, time
start_time = time.time()
import bambi_circmix
print(time.time() - start_time)
"""


def fit_baseline(data, is_centered):
    """Fit the same likelihood with pm.Mixture and nutpie, from priors centred on the truth."""

    def build_predictor(name, initial_value, scale):
        intercept = pm.Normal(name, initial_value, 2 * scale)
        sd = pm.HalfNormal(f"{name}_sigma", scale)
        jitter = rng.normal(0, 0.05, animal_count)  # nutpie rejects a start with a zero gradient
        if is_centered:
            effects = pm.Normal(f"{name}|animal", intercept, sd, shape=animal_count)
            initial_points[effects] = initial_value + jitter
            group_values = effects
        else:
            effects = pm.Normal(f"{name}|animal", shape=animal_count)
            initial_points[effects] = jitter
            group_values = intercept + sd * effects
        return group_values[animal] + pm.Normal(f"{name}_treatment", 0, scale) * treated

    animal_count = int(data.animal.max()) + 1
    rng = np.random.default_rng(0)
    initial_points = {}
    with pm.Model() as model:
        animal = pm.Data("animal", data.animal)
        treated = pm.Data("treated", data.treatment - 0.5)
        components = [
            pm.VonMises.dist(
                build_predictor(f"mu{j}", mu, 0.4),
                pt.softplus(build_predictor(f"kappa{j}", kappa, 2)),
            )
            for j, (mu, kappa) in enumerate([(1.1, 10), (-2.6, 6)])
        ]
        first_weight = pt.sigmoid(build_predictor("weight", 0, 1.5))
        y = pm.Data("angle", (data.y + np.pi) % (2 * np.pi) - np.pi)
        pm.Mixture("y", pt.stack([first_weight, 1 - first_weight], -1), components, observed=y)
    compiled = nutpie.compile_pymc_model(model, initial_points=initial_points, jitter_rvs=set())
    return nutpie.sample(compiled, chains=4, seed=0, progress_bar=False)


def fit_circmix(data):
    model = cm.Model(FULL_FORMULA, data, family="vonmises_mixture2")
    return model, model.fit(random_seed=0, progressbar=False)


def compute_min_ess(idata):
    names = [name for name in idata["posterior"] if "|" not in name or name.endswith("_sigma")]
    return min(float(x.min()) for x in az.ess(idata, var_names=names).data_vars.values())


def compute_reference_membership(idata, data):
    """Apply Bayes' rule to every row and draw, a few hundred rows at a time."""
    draws = az.extract(idata)
    blocks = []
    for start in range(0, len(data), 250):
        rows = data[start : start + 250]
        y = rows.y.to_numpy()[:, None]
        treated = rows.treatment.to_numpy()[:, None]

        def compute_predictor(prefix, animal=rows.animal, treated=treated):
            common = (
                draws[f"{prefix}Intercept"].values + treated * draws[f"{prefix}treatment"].values
            )
            return common + draws[f"{prefix}1|animal"].values[animal]

        def compute_log_density(mu, kappa, y=y):
            return kappa * (np.cos(y - mu) - 1) - np.log(i0e(kappa))

        first_log_density = compute_log_density(
            compute_predictor(""), np.logaddexp(0, compute_predictor("kappa1_"))
        )
        second_log_density = compute_log_density(
            compute_predictor("mu2_"), np.logaddexp(0, compute_predictor("kappa2_"))
        )
        responsibility = expit(
            compute_predictor("weight_") + first_log_density - second_log_density
        )
        blocks.append(
            [responsibility.mean(axis=1), *np.quantile(responsibility, [0.055, 0.945], axis=1)]
        )
    return np.hstack(blocks).T


def benchmark_fit(animal_count, rows_per_animal):
    # Warm up both implementations on other data, as in a notebook.
    warmup_data = simulate_experiment(animal_count + 3, rows_per_animal // 2)
    data = simulate_experiment(animal_count, rows_per_animal)
    fit_circmix(warmup_data)
    (_, idata), seconds = measure_time(fit_circmix, data)
    ess_per_second = compute_min_ess(idata) / seconds
    print(f"bambi-circmix: {seconds:.2f} s, {ess_per_second:.0f} effective draws a second")
    for is_centered in (True, False):
        fit_baseline(warmup_data[:100], is_centered)
        idata, baseline_seconds = measure_time(fit_baseline, data, is_centered)
        speedup = ess_per_second * baseline_seconds / compute_min_ess(idata)
        print(
            f"baseline, centered={is_centered}: {baseline_seconds:.1f} s; bambi-circmix takes "
            f"{seconds / baseline_seconds:.1%} of its time, "
            f"with {speedup:.1f} times its effective draws a second"
        )


def benchmark_membership():
    data = simulate_experiment(100, 200)
    model, idata = fit_circmix(data)
    cm.membership(model, idata, data=data[:5])
    actual, seconds = measure_time(cm.membership, model, idata, prob=0.89)
    megabytes = measure_memory(cm.membership, model, idata)[1]
    expected, baseline_seconds = measure_time(compute_reference_membership, idata, data)
    np.testing.assert_allclose(actual[["p_1", "p_1_lower", "p_1_upper"]], expected, atol=1e-9)
    print(
        f"membership of 20,000 rows in 4,000 draws: {seconds:.2f} s and {megabytes:.0f} MB, "
        f"{baseline_seconds / seconds:.1f} times as fast as NumPy"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--animals", type=int, default=25)
    parser.add_argument("--each", type=int, default=60)
    args = parser.parse_args()
    imports = [
        float(subprocess.check_output([sys.executable, "-c", _IMPORT_SCRIPT])) for _ in range(3)
    ]
    print(f"import, after Bambi: {np.median(imports):.2f} s")
    benchmark_membership()
    benchmark_fit(args.animals, args.each)
