"""Simulated experiments of any size, for timing."""

import time
import tracemalloc

import bambi as bmb
import numpy as np
import pandas as pd
from scipy.special import expit

TERMS = "treatment + (1|animal)"
FULL_FORMULA = bmb.Formula(f"y ~ {TERMS}", f"kappa ~ {TERMS}", f"weight ~ {TERMS}")


def simulate_experiment(animal_count, rows_per_animal, seed=0):
    """Return headings in two directions, with a treatment and animal effects on all parameters."""
    rng = np.random.default_rng([animal_count, rows_per_animal, seed])
    row = np.arange(animal_count * rows_per_animal)
    animal = row // rows_per_animal
    treated = row % 2
    effect = rng.normal(size=(5, animal_count))
    is_first = rng.random(len(row)) < expit(0.4 - 0.7 * treated + 0.7 * effect[0, animal])
    component = np.where(is_first, 0, 1)
    mu = np.take([1.0, 3.6], component) + 0.25 * treated + 0.2 * effect[1 + component, animal]
    kappa = np.logaddexp(
        0, np.take([9, 5], component) + 1.5 * treated + effect[3 + component, animal]
    )
    y = rng.vonmises(mu, kappa) % (2 * np.pi)
    return pd.DataFrame({"y": y, "animal": animal, "treatment": treated})


def measure_time(function, *args, **kwargs):
    """Return a call's result and its duration in seconds."""
    start_time = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start_time


def measure_memory(function, *args, **kwargs):
    """Return a call's result, and its peak Python and NumPy allocation in megabytes."""
    tracemalloc.start()
    result = function(*args, **kwargs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak_bytes / 1e6
