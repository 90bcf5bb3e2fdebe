"""Random experiments with each further structure, simulated without the package."""

import time
import warnings
from itertools import permutations

import bambi as bmb
import numpy as np
import pandas as pd
from designs import TWO_PI, UNITS, sample_log_uniform, wrap_radians
from scipy import stats
from scipy.special import logit, softmax

import bambi_circmix as cm

STRUCTURES = [
    "shared kappa", "equal weights", "axial", "symmetric axial", "k-fold", "fixed angle",
    "fixed kappa", "sun and landmark", "swap", "known labels", "group labels", "rounded",
    "counted", "wrapped Cauchy", "skewed", "rounded skewed",
]  # fmt: skip
NON_TARGETS = [f"non_target{j}" for j in range(5)]


def sample_skewed(kappa, skew, rng):
    """Draw u + skew × (1 − cos u), where u has density VM(u) × (1 + skew × sin u), by rejection."""
    u = np.empty(len(kappa))
    pending = np.arange(len(kappa))
    while len(pending):
        u[pending] = rng.vonmises(0, kappa[pending])
        is_accepted = 2 * rng.random(len(pending)) < 1 + skew[pending] * np.sin(u[pending])
        pending = pending[~is_accepted]
    return u + skew * (1 - np.cos(u))


def simulate_design(name, rng):
    """Return a model, and the truth for a typical animal as (treatment, component) arrays."""
    animal_count = round(sample_log_uniform(rng, 12, 60))
    rows_per_animal = round(sample_log_uniform(rng, 20, 100))
    has_group_labels = name == "group labels"
    row = np.arange(animal_count * rows_per_animal)
    data = pd.DataFrame(
        {
            "animal": row // rows_per_animal,
            "treatment": (row // rows_per_animal if has_group_labels else row) % 2,
        }
    )
    data[["sun", "landmark", *NON_TARGETS]] = rng.uniform(0, TWO_PI, (len(row), 7))
    units, period = UNITS[rng.integers(len(UNITS))]
    scale = period / TWO_PI
    options = {}
    priors = {}
    further_truths = {}

    k = {"shared kappa": 3, "k-fold": rng.integers(3, 6)}.get(name, 2)
    is_tied = name in ("axial", "symmetric axial", "k-fold", "fixed angle")
    angles = TWO_PI * np.arange(k) / k
    jitter = rng.normal(0, 0.2, k)  # drawn for every structure, to keep the random stream
    if not is_tied:
        angles += jitter
    if name in ("fixed angle", "known labels", "group labels"):  # these overlap
        angles[1] = rng.uniform(1.2, 2.4)
    if name in ("sun and landmark", "swap"):
        angles = rng.normal(0, 0.2, k)
    else:
        angles += rng.uniform(0, TWO_PI)
    mean_effect_count = 1 if is_tied else k
    mu = angles + np.outer([0, 1], rng.normal(0, 0.2, mean_effect_count))
    kappa = sample_log_uniform(rng, 3 * k, 40, k) * np.ones((2, 1))
    if name in ("shared kappa", "symmetric axial", "k-fold", "swap"):
        options["shared_kappa"] = True
        kappa[:] = kappa[0, 0]
    component_count = k + 1 if name == "swap" else k
    logits = np.log(rng.dirichlet(np.full(component_count, 10))) + np.outer(
        [0, 1], rng.normal(0, 0.4, component_count)
    )
    weight_effects = rng.normal(0, rng.uniform(0.1, 0.6), (animal_count, component_count))
    formulas = {"y": "treatment + (1|animal)", "weight": "treatment + (1|animal)"}
    if has_group_labels:
        weight_effects = np.zeros_like(weight_effects)
        formulas["weight"] = "treatment"
    if name in ("equal weights", "symmetric axial"):
        options["equal_weights"] = True
        logits = np.zeros_like(logits)
        weight_effects = np.zeros_like(weight_effects)
        del formulas["weight"]

    means = (
        mu[data.treatment]
        + rng.normal(
            0,
            rng.uniform(0.05, 0.5 if has_group_labels else 0.2),
            (animal_count, mean_effect_count),
        )[data.animal]
    )
    log_odds = logits[data.treatment] + weight_effects[data.animal]
    if is_tied:
        options["spacing"] = (angles[1] - angles[0]) * scale if name == "fixed angle" else "equal"
    if name == "fixed kappa":
        priors["kappa1"] = kappa[0, 0]
    if name == "sun and landmark":
        means += data[["sun", "landmark"]].to_numpy()
        formulas |= {"mu2": formulas["y"] + " + offset(landmark)"}
        formulas["y"] += " + offset(sun)"
        mu += stats.circmean(data[["sun", "landmark"]], axis=0)
    if name == "swap":
        non_target_counts = rng.integers(0, 6, len(row))
        data[NON_TARGETS] = data[NON_TARGETS].where(np.arange(5) < non_target_counts[:, None])
        chosen_non_target = data[NON_TARGETS].to_numpy()[
            row, (rng.random(len(row)) * non_target_counts).astype(int)
        ]
        means = np.column_stack([means[:, 0] + data.sun, np.nan_to_num(chosen_non_target)])
        log_odds[non_target_counts == 0, 1] = -np.inf
        formulas["y"] += " + offset(sun)"
        mu += stats.circmean(data.sun)

    uniform_draws = (
        rng.random(animal_count)[data.animal] if has_group_labels else rng.random(len(row))
    )
    label = (softmax(log_odds, axis=1).cumsum(axis=1) < uniform_draws[:, None]).sum(axis=1)
    component_index = np.minimum(label, k - 1)
    row_kappa = np.where(label < k, kappa[0, component_index], 0)
    if name == "wrapped Cauchy":
        options["shape"] = "wrapped_cauchy"
        noise = stats.wrapcauchy.rvs((np.hypot(1, row_kappa) - 1) / row_kappa, random_state=rng)
    elif name in ("skewed", "rounded skewed"):
        options["shape"] = "skewed"
        formulas["skew"] = "treatment"
        skew = np.tanh(rng.uniform(-1, 1, k) + np.outer([0, 1], rng.normal(0, 0.4, k)))
        further_truths["skew"] = skew
        noise = sample_skewed(row_kappa, skew[data.treatment, component_index], rng)
    else:
        noise = rng.vonmises(0, row_kappa)
    data["y"] = (means[row, component_index] + noise) % TWO_PI
    data[["y", "sun", "landmark", *NON_TARGETS]] *= scale

    if name == "known labels":
        options["labels"] = "known"
        data["known"] = np.where(rng.random(len(row)) < 0.02, label + 1, np.nan)
    if has_group_labels:
        options["per"] = "animal"
    if name in ("rounded", "counted", "rounded skewed"):
        step = period / rng.choice([16, 24, 36, 72])
        options["resolution"] = step
        data["y"] = (data.y / step).round() * step % period
    if name == "counted":
        data = data.groupby(["animal", "treatment", "y"]).size().reset_index(name="n")
        formulas = {"weighted(y, n)": formulas.pop("y")} | formulas
    if name == "swap":
        family = cm.vonmises_uniform(non_targets=NON_TARGETS, units=units)
    else:
        family = cm.vonmises_mixtureK(k, units=units, **options)
    formula = bmb.Formula(*(f"{left} ~ {right}" for left, right in formulas.items()))
    truth = {"mu": mu * scale, "kappa": kappa, "weight": softmax(logits, axis=1)}
    return cm.Model(formula, data, family, priors), truth | further_truths


def compute_scores(model, idata, truth, label_orders):
    """Return the maximum z-score and the 90% coverage, under the best of the label orders."""
    mixture = model.mixture
    scores = []
    options = {"by": "treatment"}
    tables = [cm.components(model, idata, prob=prob, **options) for prob in (0.6827, 0.9)]
    for labels in label_orders:
        z_scores = []
        covered = []
        for narrow, wide in zip(*(table.itertuples() for table in tables), strict=True):
            if abs(narrow.upper - narrow.lower) < 1e-9:  # fixed
                continue
            j = mixture.names.index(narrow.component)
            value = truth[narrow.parameter][narrow.treatment, [*labels, len(labels)][j]]
            bounds = np.array([narrow.lower, narrow.upper, wide.lower, wide.upper])
            if narrow.parameter == "mu":
                differences = wrap_radians((bounds - value) * mixture.circle.radians_per_unit)
                differences = np.unwrap(differences)
            else:
                link = {"kappa": np.log, "skew": np.arctanh, "weight": logit}[narrow.parameter]
                differences = link(bounds) - link(value)
            z_scores.append(
                abs(differences[0] + differences[1]) / (differences[1] - differences[0])
            )
            covered.append(differences[2] < 0 < differences[3])
        scores.append((max(z_scores), np.mean(covered)))
    return min(scores)


def run_design(seed):
    warnings.simplefilter("ignore", cm.MixtureWarning)
    name = STRUCTURES[seed % len(STRUCTURES)]
    start_time = time.process_time()
    model, truth = simulate_design(name, np.random.default_rng([2028, seed]))
    idata = model.fit(random_seed=seed, cores=1, progressbar=False)
    seconds = time.process_time() - start_time
    table = cm.summary(model, idata, groups=False)
    findings = cm.check(model, idata)
    # Labels may be matched only where the components are exchangeable.
    k = truth["mu"].shape[1]
    has_fixed_labels = name in (
        "fixed angle",
        "fixed kappa",
        "sun and landmark",
        "swap",
        "known labels",
    )
    z, covered = compute_scores(
        model, idata, truth, [range(k)] if has_fixed_labels else permutations(range(k))
    )
    return {
        "seed": seed,
        "structure": name,
        "rows": len(model.data),
        "r_hat": round(table.r_hat.max(), 4),
        "ess": int(table.ess_bulk.min()),
        "z": round(z, 2),
        "covered": round(covered, 3),
        "serious": " ".join(findings.check[findings.serious]),
        "cpu_seconds": round(seconds, 1),
    }


def report_designs(results):
    results = results.assign(
        designs=1,
        converged=(results.r_hat <= 1.01) & (results.ess >= 400),
        right=results.z <= 4,
        flagged=results.serious != "",
    )
    totals = dict.fromkeys(["designs", "converged", "right", "flagged"], "sum")
    summary = totals | {"covered": "mean", "cpu_seconds": "median"}
    print(results.groupby("structure", sort=False).agg(summary).round(2).to_string())
    print(results.agg(summary).round(3).to_string())
