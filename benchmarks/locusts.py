"""Fit the locusts of Sayin et al. (2025) from ten seeds, and at three rotations.

python benchmarks/locusts.py LOCUSTS.csv

The file has the columns animal_id and direction_rad; examples/datasets.py can fetch the data.
"""

import sys
import time

import bambi as bmb
import numpy as np
import pandas as pd
from designs import wrap_radians

import bambi_circmix as cm


def fit_locusts(data, seed, degrees):
    rotation = np.radians(degrees)
    start_time = time.perf_counter()
    data = data.assign(y=wrap_radians(data.direction_rad + rotation))
    formula = bmb.Formula(*(f"{name} ~ 1 + (1|animal_id)" for name in ("y", "kappa", "weight")))
    model = cm.Model(formula, data, "vonmises_mixture2")
    idata = model.fit(random_seed=seed, progressbar=False)
    seconds = time.perf_counter() - start_time
    idata = cm.relabel(model, idata, order=rotation - np.pi)
    table = cm.summary(model, idata, groups=False)
    mean = table["mean"]
    return {
        "seed": seed,
        "rotation": degrees,
        "r_hat": table.r_hat.max(),
        "ess": table.ess_bulk.min(),
        "mu1": wrap_radians(mean["Intercept"] - rotation),
        "mu2": wrap_radians(mean["mu2_Intercept"] - rotation),
        "weight": mean["weight_Intercept"],
        "sd1": mean["1|animal_id_sigma"],
        "sd2": mean["mu2_1|animal_id_sigma"],
        "thinning": idata["sample_stats"].attrs["thinning"],
        "seconds": seconds,
    }


if __name__ == "__main__":
    locusts = pd.read_csv(sys.argv[1])
    runs = [(seed, 0) for seed in range(1, 11)] + [(11, 60), (12, 117), (13, 299)]
    print(pd.DataFrame(fit_locusts(locusts, *run) for run in runs).round(3).to_string(index=False))
