"""Every structure on one small table, with its likelihood written directly in SciPy."""

from dataclasses import dataclass, field

import bambi as bmb
import numpy as np
import pandas as pd
from oracles import softplus
from scipy import integrate, special, stats
from scipy.optimize import elementwise

import bambi_circmix as cm

NON_TARGETS = ["non_target1", "non_target2", "non_target3"]


def build_structure_data(row_count=48, seed=0):
    """Return angles in steps of 22.5°, with every column that a structure may name."""
    rng = np.random.default_rng(seed)
    i = np.arange(row_count)
    data = pd.DataFrame(
        {
            "y": 22.5 * rng.integers(0, 16, row_count),
            "x": rng.normal(size=row_count),
            "target": rng.uniform(0, 360, row_count),
            "animal": np.take(list("abcdef"), i % 6),
            "sex": np.take(["f", "m"], i % 2),
            "n": rng.integers(0, 4, row_count),
            "known": np.where(i % 12 == 0, 2, np.where(i % 12 == 1, 1, np.nan)),
            "report": np.where(i % 8 == 3, "swap", np.where(i % 8 == 0, "uniform", None)),
        },
        index=100 + i[::-1],
    )
    for j, name in enumerate(NON_TARGETS):
        data[name] = np.where(i % 4 > j, rng.uniform(-180, 180, row_count), np.nan)
    return data


@dataclass
class Structure:
    """``build_components`` returns each component's (name, mean, kappa, weight)."""

    family: str
    options: dict
    build_components: object
    formulas: list = field(default_factory=lambda: ["y ~ x + (1|animal)", "kappa ~ x"])

    def build_model(self, data):
        options = {"resolution": 0} | self.options
        return cm.Model(bmb.Formula(*self.formulas), data, self.family, units=360, **options)


def _build_two_directions(p, _data):
    w = special.expit(p["weight"])
    return [("1", p["mu1"], p["kappa1"], w), ("2", p["mu2"], p["kappa2"], 1 - w)]


def _build_direction_and_uniform(p, _data):
    w = special.expit(p["weight"])
    return [("directed", p["mu"], p["kappa"], w), ("uniform", 0, None, 1 - w)]


def _build_swap(p, data):
    count = data[NON_TARGETS].notna().sum(axis=1).to_numpy()
    odds = np.exp(p["weight1"]), np.exp(p["weight2"]) * (count > 0), 1
    target, swap, guess = (x / sum(odds) for x in odds)
    per_component = swap / np.maximum(count, 1)
    non_targets = [
        ("swap", data[c].fillna(0), p["kappa"], per_component * data[c].notna())
        for c in NON_TARGETS
    ]
    return [
        ("target", p["mu"] + data.target, p["kappa"], target),
        *non_targets,
        ("uniform", 0, None, guess),
    ]


def _build_axial(p, data):
    return _build_two_directions(p | {"mu1": p["mu"], "mu2": p["mu"] + 180}, data)


def _build_threefold(p, _data):
    w = special.expit(p["weight"])
    directed = [(f"{j + 1}", p["mu"] + 120 * j, p["kappa"], w / 3) for j in range(3)]
    return [*directed, ("uniform", 0, None, 1 - w)]


def _build_spaced(p, _data):
    w = special.softmax([p["weight1"], p["weight2"], 0 * p["mu"]], axis=0)
    return [(f"{j + 1}", p["mu"] + a, p[f"kappa{j + 1}"], w[j]) for j, a in enumerate([0, 50, 150])]


_TWO, _ONE, _MANY = "vonmises_mixture2", "vonmises_uniform", "vonmises_mixtureK"
_SWAP = ["y ~ offset(target)", "kappa ~ (1|animal)", "weight ~ sex + (1|animal)"]
_GROUPED = ["y ~ x + (1|animal)", "kappa ~ x", "weight ~ sex"]
_COUNTED = ["weighted(y, n) ~ x", "weight ~ sex"]
_TIED = {"spacing": "equal", "shared_kappa": True, "equal_weights": True}
STRUCTURES = {
    "shared kappa": Structure(
        _TWO,
        {"shared_kappa": True},
        lambda p, d: _build_two_directions(p | {"kappa1": p["kappa"], "kappa2": p["kappa"]}, d),
    ),
    "equal weights": Structure(
        _TWO, {"equal_weights": True}, lambda p, d: _build_two_directions(p | {"weight": 0}, d)
    ),
    "axial": Structure(_TWO, {"axial": True}, _build_axial),
    "threefold": Structure(_MANY, {"k": 3, "uniform": True, **_TIED}, _build_threefold),
    "spaced": Structure(_MANY, {"k": 3, "spacing": [50, 100]}, _build_spaced),
    "landmark": Structure(
        _TWO,
        {},
        lambda p, d: _build_two_directions(p | {"mu2": p["mu2"] + d.target}, d),
        ["y ~ 1", "mu2 ~ offset(target)"],
    ),
    "swap": Structure(_ONE, {"non_targets": NON_TARGETS}, _build_swap, _SWAP),
    "labelled swap": Structure(
        _ONE, {"non_targets": NON_TARGETS, "labels": "report"}, _build_swap, _SWAP
    ),
    "labels": Structure(_TWO, {"labels": "known"}, _build_two_directions),
    "per": Structure(_TWO, {"per": "animal"}, _build_two_directions, _GROUPED),
    "labelled per": Structure(
        _TWO, {"per": "animal", "labels": "known"}, _build_two_directions, _GROUPED
    ),
    "rounded": Structure(_ONE, {"resolution": 22.5}, _build_direction_and_uniform),
    "counted": Structure(_TWO, {}, _build_two_directions, _COUNTED),
    "cauchy": Structure(_TWO, {"shape": "wrapped_cauchy"}, _build_two_directions),
    "skewed": Structure(
        _TWO,
        {"shape": "skewed"},
        _build_two_directions,
        ["y ~ x", "kappa ~ x", "skew ~ sex + (1|animal)"],
    ),
    "rounded skewed swap": Structure(
        _ONE,
        {"non_targets": NON_TARGETS, "resolution": 22.5, "shape": "skewed"},
        _build_swap,
        _SWAP,
    ),
    "skewed per": Structure(
        _TWO, {"per": "animal", "shape": "skewed"}, _build_two_directions, _GROUPED
    ),
    "everything": Structure(
        _TWO,
        {"axial": True, "per": "animal", "resolution": 22.5, "shape": "wrapped_cauchy"},
        _build_axial,
        _COUNTED,
    ),
}


def evaluate_predictors(model, data, draw):
    """Evaluate the formulas above by hand, without their offsets. Kappas pass their link."""
    predictors = {}
    for name in model.family.likelihood.params:
        prefix = "" if name == model.family.likelihood.parent else f"{name}_"
        columns = {"Intercept": 1.0, "x": data.x.to_numpy(), "sex": (data.sex == "m").to_numpy()}
        eta = np.zeros(len(data))
        for term, column in columns.items():
            eta += draw[prefix + term].item() * column if prefix + term in draw else 0
        if (effects := f"{prefix}1|animal") in draw:
            eta += draw[effects].to_series()[data.animal].to_numpy()
        predictors[name] = softplus(eta) if name.startswith("kappa") else eta
    return predictors


def compute_component_density(degrees, kappa, skew=0, shape="vonmises", resolution=None, **_others):
    """Return the density per degree at an angle from the mean, or its mean over the interval."""
    if resolution:
        probability, _ = integrate.quad_vec(
            lambda offset: compute_component_density(degrees + offset, kappa, skew, shape),
            -resolution / 2,
            resolution / 2,
            epsrel=1e-10,
        )
        return probability / resolution
    radians = np.radians(np.asarray(degrees) % 360)
    if shape == "wrapped_cauchy":
        return np.radians(stats.wrapcauchy.pdf(radians, (np.sqrt(1 + kappa**2) - 1) / kappa))
    if shape == "skewed":
        radians = invert_skew_warp(radians, skew)
    else:
        assert shape == "vonmises", "add this shape's reference density"
    return np.radians(stats.vonmises.pdf(radians, kappa))


def invert_skew_warp(x, skew):
    """Solve u + skew × (1 − cos u) = x with SciPy's bracketing root finder."""

    def compute_residual(u, x, skew):
        return u + 2 * skew * np.sin(u / 2) ** 2 - x

    return elementwise.find_root(compute_residual, (x - 2.1, x + 2.1), args=(x, skew)).x


def compute_joint_log_density(structure, model, data, draw):
    """Return log P(component, responses) of each row, or of each group, by component name."""
    options = structure.options
    predictors = evaluate_predictors(model, data, draw)
    components = structure.build_components(predictors, data)
    names = list(dict.fromkeys(component[0] for component in components))
    weight = pd.DataFrame(0.0, data.index, names)
    joint = weight.copy()
    for name, mu, kappa, w in components:
        skew = np.tanh(predictors.get(f"skew{name}", predictors.get("skew", 0)))
        density = 1 / 360
        if kappa is not None:
            density = compute_component_density(data.y - mu, kappa, skew, **options)
        weight[name] += w
        joint[name] += w * density
    if "labels" in options:
        label = data[options["labels"]].map(lambda v: str(v).removesuffix(".0"), "ignore")
        for name in names:
            joint.loc[label.notna() & (label != name), name] = 0
    with np.errstate(divide="ignore"):
        if "per" not in options:
            return np.log(joint)
        per_component = np.log(joint / weight).mul(get_counts(structure, data), axis=0)
        return per_component.groupby(data.animal).sum() + np.log(
            weight.groupby(data.animal).first()
        )


def get_counts(structure, data):
    return data.n.to_numpy() if "weighted" in structure.formulas[0] else np.ones(len(data))


def compute_log_likelihood(structure, model, data, draw):
    """Return it for each row, times its count, or for each group."""
    pointwise = special.logsumexp(compute_joint_log_density(structure, model, data, draw), axis=1)
    return pointwise * (1 if "per" in structure.options else get_counts(structure, data))
