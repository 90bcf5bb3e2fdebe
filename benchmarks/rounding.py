"""Count how often kappa's interval covers the truth, in data rounded to 16 compass points.

python benchmarks/rounding.py [--runs 400]
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import bambi_circmix as cm

KAPPA = 30
STEP = 22.5


def run_simulation(seed):
    warnings.simplefilter("ignore", cm.MixtureWarning)
    rng = np.random.default_rng([16, seed])
    row_count = [100, 1000][seed % 2]
    records = []
    kappa = np.where(rng.random(row_count) < 0.8, KAPPA, 0)
    unrounded = np.degrees(rng.vonmises(rng.uniform(0, 2 * np.pi), kappa))
    data = pd.DataFrame({"y": (unrounded / STEP).round() * STEP % 360})
    # Ignoring the rounding is the control, on a tenth of the runs.
    resolutions = [None, 0] if seed % 20 < 2 else [None]
    for resolution in resolutions:
        model = cm.Model("y ~ 1", data, units="degrees", resolution=resolution)
        idata = model.fit(random_seed=seed, cores=1, progressbar=False)
        row = cm.components(model, idata, prob=0.9).query("parameter == 'kappa'").iloc[0]
        records.append(
            (
                "default" if resolution is None else "0",
                row_count,
                row["mean"],
                row.lower < KAPPA < row.upper,
            )
        )
    return records


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as pool:
        all_records = [
            record for records in pool.map(run_simulation, range(args.runs)) for record in records
        ]
    results = pd.DataFrame(all_records, columns=["resolution", "rows", "kappa", "covered"])
    columns = {
        "runs": ("kappa", "size"),
        "kappa": ("kappa", "median"),
        "covered": ("covered", "mean"),
    }
    print(results.groupby(["resolution", "rows"]).agg(**columns).round(3))
