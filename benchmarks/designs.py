"""Random experiments with known truth, simulated without the package."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import i0e, i1e, softmax

TWO_PI = 2 * np.pi
UNITS = [("radians", TWO_PI), ("degrees", 360), ("hours", 24), (180, 180), (365, 365)]
MIN_KAPPA = 0.5
MAX_KAPPA = 3000
TERM_FORMULAS = {"Intercept": "1", "1|animal": "(1|animal)", "x|animal": "(0 + x|animal)"}


@dataclass
class Design:
    """One experiment.

    ``truth`` holds, by role and term, a value for each component: radians, kappa on its link
    scale, or log weight. It refers to the control treatment and to ``u``, the covariate scaled to
    lie from −1 to 1; the model sees ``x = origin + half_range * u``. A group term holds an sd.
    """

    data: pd.DataFrame  # y, animal, treatment (0 and 1, or two names) and x
    family: str
    k: int
    uniform: bool
    units: str | float
    period: float
    link: str
    step: float  # to which the angles are rounded, in radians; or 0
    origin: float
    half_range: float
    truth: dict[str, dict[str, np.ndarray]]

    @property
    def right_sides(self):
        return {
            role: " + ".join(TERM_FORMULAS.get(term, term) for term in terms)
            for role, terms in self.truth.items()
        }

    def compute_parameters(self, treatment, u=0.0):
        """Return a typical animal's means, kappas and weights."""
        mu, kappa, log_weight = (
            terms["Intercept"] + treatment * terms.get("treatment", 0) + u * terms.get("x", 0)
            for terms in self.truth.values()
        )
        return mu, INVERSE_LINKS[self.link](kappa), softmax(log_weight)


LINKS = {"softplus": lambda kappa: kappa + np.log(-np.expm1(-kappa)), "log": np.log}
INVERSE_LINKS = {"softplus": lambda eta: np.logaddexp(0, eta), "log": np.exp}


def wrap_radians(angle):
    return (angle + np.pi) % TWO_PI - np.pi


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def sample_design(seed):
    rng = np.random.default_rng([2028, seed])
    family = ["vonmises_uniform", "vonmises_mixture2", "vonmises_mixtureK"][seed % 3]
    k = [1, 2, int(3 * (13 / 3) ** (rng.random() ** 2))][seed % 3]  # 3 to 12, mostly few
    uniform = k == 1 or (k > 2 and rng.random() < 0.2)
    is_small = k <= 5 and rng.random() < 0.15
    row_count = round(
        sample_log_uniform(rng, *((12, 100) if is_small else (100 * max(1, k / 2), 2000)))
    )
    animal_count = round(sample_log_uniform(rng, 4, max(4, min(60, row_count / 5))))
    row = np.arange(row_count)
    animal = row * animal_count // row_count
    is_between_animals = animal_count >= 10 and rng.random() < 0.3
    treatment = (animal if is_between_animals else row) % 2
    u = rng.uniform(-1, 1, row_count)
    u = u - u.mean()

    link = "log" if rng.random() < 0.3 else "softplus"
    component_count = k + 1 if uniform else k
    truth = sample_truth(rng, k, component_count, link)
    eta = {
        role: sample_predictor(rng, terms, animal, treatment, u) for role, terms in truth.items()
    }
    label = (softmax(eta["weight"], axis=1).cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    indices = row, np.minimum(label, k - 1)
    kappa = np.where(label < k, INVERSE_LINKS[link](eta["kappa"][indices]), 0)
    y = rng.vonmises(eta["mu"][indices], kappa)
    step = 0.0
    if rng.random() < 0.25:
        # From whole degrees to 8 compass points, but at most 4 sds of the narrowest component.
        steps = TWO_PI / np.array([360, 72, 36, 16, 8])
        min_sd = INVERSE_LINKS[link](truth["kappa"]["Intercept"]).max() ** -0.5
        step = rng.choice(steps[steps <= 4 * min_sd])
        y = np.round(y / step) * step

    units, period = UNITS[rng.integers(len(UNITS))]
    half_range = sample_log_uniform(rng, 0.01, 100)
    origin = half_range * sample_log_uniform(rng, 2, 1000)
    if rng.random() >= 0.6:
        origin = 0.0
    is_numeric = rng.random() < 0.5
    data = pd.DataFrame(
        {
            "y": (wrap_radians(y) if rng.random() < 0.5 else y % TWO_PI) * period / TWO_PI,
            "animal": animal,
            "treatment": treatment if is_numeric else np.take(["control", "treated"], treatment),
            "x": origin + half_range * u,
        }
    )
    return Design(data, family, k, uniform, units, period, link, step, origin, half_range, truth)


def sample_truth(rng, k, component_count, link):
    # One design in five has its directions anywhere, so that components overlap.
    spacings = rng.dirichlet(np.full(k, 1.5 if rng.random() < 0.2 else 60))
    min_typical_kappa = k**2 / 2 if k > 2 else MIN_KAPPA
    typical_kappa = sample_log_uniform(rng, min_typical_kappa, MAX_KAPPA)
    kappa = (typical_kappa * sample_log_uniform(rng, 0.5, 2, k)).clip(MIN_KAPPA, MAX_KAPPA)
    treated_kappa = (kappa * sample_log_uniform(rng, 1 / 5, 5, k)).clip(MIN_KAPPA, MAX_KAPPA)
    # The covariate and the animals change kappa by a fraction of its smaller value.
    kappa_unit = np.minimum(kappa, treated_kappa) if link == "softplus" else 1.0
    min_weight = 0.3 / component_count
    weights = min_weight + 0.7 * rng.dirichlet(np.full(component_count, 2.0))
    # With a single mean, the group effects may cover the whole circle.
    max_sd = 2.0 if k == 1 else 0.8 / k
    rotation = rng.uniform(-np.pi, np.pi) if k == 1 or rng.random() < 0.3 else 0
    # A slope of π per unit of u is one period across the range.
    slope = np.pi * rng.uniform(-6, 6) if rng.random() < 0.5 else rng.normal(0, 0.3)
    effects = {
        "mu": {
            "Intercept": (1, rng.uniform(0, TWO_PI) + TWO_PI * spacings.cumsum()),
            "treatment": (0.45, rotation + rng.normal(0, 0.3 / k, k)),
            "x": (0.35, slope + rng.normal(0, 0.2 / k, k)),
            "1|animal": (0.45, sample_log_uniform(rng, 0.1 * max_sd / 2, max_sd, k)),
        },
        "kappa": {
            "Intercept": (1, LINKS[link](kappa)),
            "treatment": (0.5, LINKS[link](treated_kappa) - LINKS[link](kappa)),
            "x": (0.1, kappa_unit * rng.uniform(-0.4, 0.4, k)),
            "1|animal": (0.15, kappa_unit * rng.uniform(0.05, 0.25, k)),
        },
        "weight": {
            "Intercept": (1, np.log(weights)),
            "treatment": (0.5, rng.normal(0, 0.6, component_count)),
            "x": (0.15, rng.normal(0, 0.5, component_count)),
            "1|animal": (0.35, np.full(component_count, rng.uniform(0.1, 1))),
        },
    }
    truth = {
        role: {
            term: value
            for term, (probability, value) in terms.items()
            if rng.random() < probability
        }
        for role, terms in effects.items()
    }
    if {"x", "1|animal"} <= truth["mu"].keys() and rng.random() < 0.7:
        truth["mu"]["x|animal"] = sample_log_uniform(rng, 0.05, 0.5, k) / k
    return truth


def sample_predictor(rng, terms, animal, treatment, u):
    """Return the (rows, components) of one role's linear predictor."""
    columns = {"Intercept": np.ones(len(u)), "1": np.ones(len(u)), "treatment": treatment, "x": u}
    eta = 0.0
    for term, values in terms.items():
        name, _, factor = term.partition("|")
        if factor:
            values = (values * rng.normal(size=(animal.max() + 1, len(values))))[animal]
        eta = eta + columns[name][:, None] * values
    return eta


def is_identified(design):
    """Return whether ``design`` is identified, from its true values and size, without a fit.

    In each treatment, for a typical animal:

    1. every component expects at least 20 rows;
    2. every two directions lie at least 3 circular sds apart, with the animals' spread and the
       rounding step included, across the covariate's range;
    3. every kappa is at least 3;
    4. a rounding step is at most 3 sds of the narrowest component;
    5. if animals differ in direction by more than 0.5 rad, each expects 5 directed rows;
    6. if the treatment acts on several means, pairing two components wrongly across
       treatments costs at least 10 nats, through a weight or kappa without that effect.
    """
    truth = design.truth
    row_count = len(design.data)
    animal_sd = np.hypot(
        *(truth["mu"].get(term, np.zeros(design.k)) for term in ("1|animal", "x|animal"))
    )
    for level in (0, 1):
        _, kappa, weight = design.compute_parameters(level)
        variance = -2 * np.log(i1e(kappa) / i0e(kappa))
        if weight.min() * row_count / 2 < 20 or kappa.min() < 3:
            return False
        if design.step > 3 * np.sqrt(variance.min()):
            return False
        if animal_sd.max() > 0.5 and weight[0] * row_count / design.data.animal.nunique() < 5:
            return False
        variance = variance + animal_sd**2 + design.step**2 / 12
        means = np.array([design.compute_parameters(level, u)[0] for u in (-1, 0, 1)])
        for i, j in combinations(range(design.k), 2):
            distance = np.abs(wrap_radians(means[:, i] - means[:, j])).min()
            if distance < 3 * np.sqrt((variance[i] + variance[j]) / 2):
                return False
            weight_cost = row_count * (np.sqrt(weight[i]) - np.sqrt(weight[j])) ** 2
            kappa_cost = (
                row_count * min(weight[i], weight[j]) * np.log(kappa[i] / kappa[j]) ** 2 / 8
            )
            cost = sum(
                nats
                for role, nats in (("weight", weight_cost), ("kappa", kappa_cost))
                if not {"treatment", "1|animal"} & set(truth[role])
            )
            if "treatment" in truth["mu"] and cost < 10:
                return False
    return True
