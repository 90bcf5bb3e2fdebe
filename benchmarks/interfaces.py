"""Time every interface, and see how time and memory grow with rows, groups and draws.

python benchmarks/interfaces.py [STRUCTURE ...] [--sizes usual rows ...] [--only predict ...]
                               [--plain] [--memory]
"""

import argparse
import warnings
from functools import partial

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from experiments import measure_memory, measure_time, simulate_experiment

import bambi_circmix as cm

# Animals, rows per animal, and draws per chain.
SIZES = {
    "usual": (20, 20, 1000),
    "rows": (20, 200, 1000),
    "groups": (200, 20, 1000),
    "draws": (20, 20, 10_000),
    "hundredfold": (200, 200, 1000),
}
TENFOLD_STEPS = [("usual", size) for size in ("rows", "groups", "draws")]
TENFOLD_STEPS += [(size, "hundredfold") for size in ("rows", "groups")]
_MIXTURE2 = cm.vonmises_mixture2
STRUCTURES = {
    "uniform": cm.vonmises_uniform,
    "two": _MIXTURE2,
    "many": partial(cm.vonmises_mixtureK, 2, uniform=True),
    "covariate": _MIXTURE2,
    "tied": partial(_MIXTURE2, spacing=2.6, shared_kappa=True),
    "swap": partial(cm.vonmises_uniform, non_targets=["non_target1", "non_target2"]),
    "labels": partial(_MIXTURE2, labels="known"),
    "per": partial(_MIXTURE2, per="animal"),
    "rounded": partial(_MIXTURE2, resolution=np.pi / 8),
    "counted": partial(_MIXTURE2, resolution=np.pi / 8),
    "cauchy": partial(_MIXTURE2, shape="wrapped_cauchy"),
}


def build_problem(structure, animal_count, rows_per_animal):
    """Return the formula and simulated data for ``structure``."""
    data = simulate_experiment(animal_count, rows_per_animal)
    rng = np.random.default_rng(0)
    is_second = np.cos(data.y - 3.7) > np.cos(data.y - 1.1)
    main_formula = "y ~ treatment + (1|animal)"
    weight_formula = "weight ~ treatment + (1|animal)"
    uniform_angles, *columns = rng.uniform(0, 2 * np.pi, (4, len(data)))
    data["non_target1"], data["non_target2"], data["x"] = columns
    if structure == "uniform":
        data["y"] = data.y.where(~is_second, uniform_angles)
    if structure in ("many", "swap"):
        if structure == "swap":
            data["y"] = data.y.where(~is_second, data.y - 3.7 + data.non_target1)
        data["y"] = data.y.where(rng.random(len(data)) < 0.8, uniform_angles) % (2 * np.pi)
    if structure == "covariate":
        main_formula += " + x"
    if structure == "labels":
        data["known"] = (1 + is_second).where(rng.random(len(data)) < 0.1)
    if structure == "per":
        data["y"] = (data.y + 2.6 * (data.animal % 2 - is_second)) % (2 * np.pi)
        weight_formula = "weight ~ 1"
    if structure in ("rounded", "counted"):
        data["y"] = np.round(data.y * 8 / np.pi) % 16 * np.pi / 8
    if structure == "counted":
        data = data.groupby(["animal", "treatment", "y"]).size().reset_index(name="n")
        main_formula = main_formula.replace("y", "weighted(y, n)", 1)
    return bmb.Formula(main_formula, weight_formula), data


def render_plot(plot, *args, **kwargs):
    plot(*args, **kwargs).canvas.draw()
    plt.close("all")


def build_summary_calls(model, idata, variable="treatment", by="animal"):
    """Return, by name, the calls that produce a table or a figure."""
    fit = (model, idata)
    subset = model.data[:200]
    calls = {
        name: partial(getattr(cm, name), *fit)
        for name in ("summary", "components", "membership", "density", "mean_direction", "check",
                     "relabel", "predictive_check", "residuals", "surprise", "loo")
    }  # fmt: skip
    calls |= {
        "sector_probability": partial(cm.sector_probability, *fit, 0, 1),
        "co_membership": partial(cm.co_membership, *fit, data=subset),
        "plot_fit": partial(render_plot, cm.plot_fit, *fit),
        "plot_membership": partial(render_plot, cm.plot_membership, *fit),
        "plot_predictive_check": partial(render_plot, cm.plot_predictive_check, *fit),
        "plot_residuals": partial(render_plot, cm.plot_residuals, *fit),
    }
    if variable:
        levels = {"levels": [model.data[variable].min(), model.data[variable].max()]}
        calls |= {
            "contrast": partial(cm.contrast, *fit, variable, **levels),
            "overlap": partial(cm.overlap, *fit, variable, **levels),
            "plot_components": partial(render_plot, cm.plot_components, *fit, variable),
        }
    if by:
        calls |= {
            "components by group": partial(cm.components, *fit, by=by),
            "components of the population": partial(cm.components, *fit, population=True),
            "membership by group": partial(cm.membership, *fit, by=by),
        }
        if any(name.startswith("weight") and "|" in name for name in idata["posterior"]):
            calls["fidelity"] = partial(cm.fidelity, *fit, by)
    return calls


def build_pointwise_calls(model, idata):
    """Return, by name, the calls that produce draws for every row."""
    return {
        "predict": partial(model.predict, idata, "response", inplace=False),
        "log-likelihood": partial(model.compute_log_likelihood, idata, inplace=False),
        "responsibilities": partial(cm.responsibilities, model, idata),
        "latent_labels": partial(cm.latent_labels, model, idata),
    }


def build_model(structure, formula, data, is_plain):
    model = cm.Model(formula, data, STRUCTURES[structure]())
    if is_plain:
        model = bmb.Model(model.formula, data, family=STRUCTURES[structure]())
        model.set_priors(cm.default_priors(model))
    return model


def measure_interfaces(structure, size, is_plain=False, measure=measure_time, only=None):
    """Yield each interface's name and cost."""
    *shape, draws = SIZES[size]
    formula, data = build_problem(structure, *shape)
    options = {"draws": draws, "random_seed": 0, "progressbar": False}
    model, cost = measure(build_model, structure, formula, data, is_plain)
    yield "build", cost
    idata, cost = measure(
        lambda: model.fit(**options, chains=4, **cm.starts(model) if is_plain else {})
    )
    yield "fit", cost
    # At a hundredfold, every row's draws would take gigabytes.
    pointwise_calls = build_pointwise_calls(model, idata) if size != "hundredfold" else {}
    calls = build_summary_calls(model, idata) | pointwise_calls
    if structure == "two" and pointwise_calls:
        calls["az.loo"] = lambda: az.loo(model.compute_log_likelihood(idata, inplace=False))
    if structure == "two" and not is_plain:
        calls["compare_k"] = partial(cm.compare_k, formula, data, [1, 2], uniform=False, **options)
    for name, call in calls.items():
        if not only or name in only:
            # One garbage collection, or page faults, can take longer than the call itself.
            repeat_count = 2 if name != "compare_k" and measure is measure_time else 1
            yield name, min(measure(call)[1] for _ in range(repeat_count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", nargs="*", help=", ".join(STRUCTURES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", help="the calls to measure, besides build and fit")
    parser.add_argument("--plain", action="store_true", help="go through bmb.Model")
    parser.add_argument("--memory", action="store_true", help="give megabytes, not seconds")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    for i, structure in enumerate(args.structures or STRUCTURES):
        # Warm up, so that imports and compilation are not measured.
        list(measure_interfaces(structure, "usual", only=["membership"] if i else args.only))
        run_options = args.plain, measure_memory if args.memory else measure_time, args.only
        table = pd.DataFrame(
            {size: dict(measure_interfaces(structure, size, *run_options)) for size in args.sizes}
        )
        print(f"\n{structure}\n{table.round(3).to_string()}", flush=True)
        for small, large in (step for step in TENFOLD_STEPS if set(step) <= set(args.sizes)):
            growth = (table[large] / table[small]).nlargest(3).round(1).to_dict()
            print(f"fastest growth from {small} to {large}: {growth}", flush=True)
