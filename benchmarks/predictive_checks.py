"""Count how often the predictive checks flag misspecified and correct models.

python benchmarks/predictive_checks.py [--runs 30] [scenario ...]
"""

import argparse
import warnings

import bambi as bmb
import numpy as np
import pandas as pd
from scipy.special import expit

import bambi_circmix as cm

ANIMAL_COUNT = 20
TRIAL_COUNT = 25
POOLED_FORMULAS = ("heading ~ 1",)
GROUPED_FORMULAS = ("heading ~ (1|animal)", "weight ~ (1|animal)")

# name: (keyword arguments of `simulate_headings`, formulas, family)
SCENARIOS = {
    "sound": ({}, POOLED_FORMULAS, "vonmises_uniform"),
    "sound-two": (
        {"second_proportion": 0.25, "uniform": False},
        POOLED_FORMULAS,
        "vonmises_mixture2",
    ),
    "sound-animals": ({"weight_sd": 1.5, "mu_sd": 15}, GROUPED_FORMULAS, "vonmises_uniform"),
    "missing-second": ({"second_proportion": 0.25}, POOLED_FORMULAS, "vonmises_uniform"),
    "missing-third": (
        {"second_proportion": 0.25, "third_proportion": 0.2, "uniform": False},
        POOLED_FORMULAS,
        "vonmises_mixture2",
    ),
    "ignored-weights": ({"weight_sd": 1.5}, POOLED_FORMULAS, "vonmises_uniform"),
    "ignored-directions": ({"mu_sd": 15}, POOLED_FORMULAS, "vonmises_uniform"),
    "sticky-labels": (
        {"weight_sd": 1.5, "repeat_probability": 0.7},
        GROUPED_FORMULAS,
        "vonmises_uniform",
    ),
    "drifting-headings": ({"autocorrelation": 0.6}, POOLED_FORMULAS, "vonmises_uniform"),
}


def simulate_headings(
    rng,
    second_proportion=0,
    third_proportion=0,
    uniform=True,
    weight_sd=0,
    mu_sd=0,
    repeat_probability=0,
    autocorrelation=0,
):
    """Return headings in degrees: 70% around a random direction with kappa 8, the rest uniform.

    ``second_proportion`` and ``third_proportion`` of the directed rows are rotated by 120° and
    240°. A row repeats the previous label with probability ``repeat_probability``, and the errors
    have lag-1 autocorrelation ``autocorrelation``.
    """
    shape = ANIMAL_COUNT, TRIAL_COUNT
    weight = expit(0.85 + rng.normal(0, weight_sd, (ANIMAL_COUNT, 1))) if uniform else 1
    is_directed = rng.random(shape) < weight
    error = rng.vonmises(0, 8, shape)
    for trial in range(1, TRIAL_COUNT):
        is_repeat = rng.random(ANIMAL_COUNT) < repeat_probability
        is_directed[is_repeat, trial] = is_directed[is_repeat, trial - 1]
        error[:, trial] = (
            autocorrelation * error[:, trial - 1]
            + (1 - autocorrelation**2) ** 0.5 * error[:, trial]
        )
    rotation = rng.choice(
        [0, 120, 240],
        shape,
        p=[1 - second_proportion - third_proportion, second_proportion, third_proportion],
    )
    heading = (
        rng.uniform(0, 360) + rng.normal(0, mu_sd, (ANIMAL_COUNT, 1)) + rotation + np.degrees(error)
    )
    heading = np.where(is_directed, heading, rng.uniform(0, 360, shape)) % 360
    return pd.DataFrame(
        {"heading": heading.ravel(), "animal": np.arange(ANIMAL_COUNT).repeat(TRIAL_COUNT)}
    )


def compute_flags(scenario, seed):
    """Return, for each level of the checks, whether it flags one simulation."""
    simulation_options, formulas, family = SCENARIOS[scenario]
    data = simulate_headings(np.random.default_rng(seed), **simulation_options)
    model = cm.Model(bmb.Formula(*formulas), data, family=family, units="degrees")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.MixtureWarning)  # fits with warnings count too
        idata = model.fit(draws=500, chains=2, cores=1, random_seed=seed, progressbar=False)
        table = cm.predictive_check(model, idata, by="animal", random_seed=seed)
    return table.groupby("level", sort=False).flagged.any()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=list(SCENARIOS))
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    for scenario in arguments.scenarios or SCENARIOS:
        flags = pd.DataFrame([compute_flags(scenario, seed) for seed in range(arguments.runs)])
        counts = flags.assign(any=flags.any(axis=1)).sum().to_dict()
        print(f"{scenario:20} of {arguments.runs}: {counts}", flush=True)
