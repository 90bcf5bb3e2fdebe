"""Count how often compare_k recommends the true number of components.

    python benchmarks/choose_k.py

Each simulation has 200 angles from K = 1, 2, 3 or 4 well-separated components. The candidates
have 0 to 5 von Mises components, with and without a uniform one. Exits with 1 below 90%.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import bambi_circmix as cm

ROW_COUNT = 200
# A sixth of the usual draws, which only adds noise to the ranking.
SHORT_FIT_OPTIONS = {
    "draws": 300,
    "tune": 200,
    "chains": 2,
    "cores": 1,
    "nuts": {"max_thinning": 1},
}


def simulate_angles(k, rng):
    """Space the means evenly, within ±10°, with kappas of 10 to 30 and weights within 2:1."""
    mu = rng.uniform(0, 360) + 360 * np.arange(k) / k + rng.uniform(-10, 10, k)
    kappa = rng.uniform(10, 30, k)
    weight = rng.uniform(1, 2, k)
    label = rng.choice(k, ROW_COUNT, p=weight / weight.sum())
    return pd.DataFrame({"y": np.degrees(rng.vonmises(np.radians(mu[label]), kappa[label])) % 360})


def run_simulation(seed):
    k = seed % 4 + 1
    rng = np.random.default_rng(seed)
    options = {"units": "degrees", "random_seed": rng, "progressbar": False, **SHORT_FIT_OPTIONS}
    table = cm.compare_k("y ~ 1", simulate_angles(k, rng), range(6), **options).table
    outcomes = {
        "recommended k": table.k.iloc[0] == k,
        "and no uniform": table.index[0] == str(k),
        "highest elpd": table.k[table.elpd.idxmax()] == k,
        "most probable": table.groupby("k").probability.sum().idxmax() == k,
    }
    print(f"seed {seed}: K = {k}, recommended {table.index[0]}", flush=True)
    return {"K": k, "simulations": 1} | outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=50)
    results = pd.DataFrame(map(run_simulation, range(parser.parse_args().simulations)))
    counts = results.groupby("K").sum()
    counts.loc["all"] = counts.sum()
    print(counts.to_string())
    sys.exit(int(results["recommended k"].mean() < 0.9))
