"""Fit random designs with default settings, and count how often the truth is recovered.

python benchmarks/recovery.py [--designs 300] [--first 0] [--identified] [--out FILE.csv]
python benchmarks/recovery.py --plain [--designs 20]
python benchmarks/recovery.py --structures [--designs 240]

Labels are matched to the truth by the nearest means. A fit is wrong if any population-level truth
lies over 4 sds from the posterior median, where an sd is the distance to the 2.5% or 97.5% quantile
on that side, over 1.96. Kappa's intercepts and all group sds are scored as logarithms, and the sd
of groups' directions is capped at 2 radians, beyond which the effects are nearly uniform.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import count, islice

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import structured
from designs import INVERSE_LINKS, TWO_PI, is_identified, sample_design, wrap_radians
from scipy.optimize import linear_sum_assignment

import bambi_circmix as cm

ROLES = "mu", "kappa", "weight"
MAX_Z_SCORE = 4
MAX_DIRECTION_SD = 2.0


def build_model(design, is_plain=False):
    options = {"units": design.units, "link": {"kappa": design.link}}
    if design.family == "vonmises_mixtureK":
        options |= {"k": design.k, "uniform": design.uniform}
    family = getattr(cm, design.family)(**options)
    right_sides = design.right_sides
    if not is_plain:
        formulas = (
            f"y ~ {right_sides['mu']}",
            f"kappa ~ {right_sides['kappa']}",
            f"weight ~ {right_sides['weight']}",
        )
        return cm.Model(bmb.Formula(*formulas), design.data, family)
    # Bambi needs a formula per parameter, and keeps a parameter without one on its response scale.
    roles = list(family.mixture.roles.items())[1:]
    formulas = [f"{name} ~ {right_sides[role]}" for name, role in roles if right_sides[role] != "1"]
    return bmb.Model(bmb.Formula(f"y ~ {right_sides['mu']}", *formulas), design.data, family)


def read_draws(design, model, idata):
    """Return draws in the form of ``design.truth``, as (components, draws)."""
    posterior = idata["posterior"]
    mixture = model.family.mixture
    draws = {}
    for role, terms in design.truth.items():
        prefixes = [f"{name}_" for name in mixture.get_parameters(role)]
        if role == "mu":
            prefixes[0] = ""
        scale = TWO_PI / design.period if role == "mu" else 1
        draws[role] = {}
        for term in terms:
            rows = []
            for prefix in prefixes:
                name = f"{prefix}{term}_sigma" if "|" in term else f"{prefix}{term}"
                if name in posterior:
                    rows.append(posterior[name].values.ravel())
                else:
                    response_scale_draws = posterior[prefix[:-1]].values.ravel()
                    rows.append(model.family.link[prefix[:-1]].link(response_scale_draws))
            draws[role][term] = np.array(rows) * scale
        if "x" in terms:
            draws[role]["Intercept"] += design.origin * draws[role]["x"]
        for term in terms.keys() & {"x", "x|animal"}:
            draws[role][term] *= design.half_range
    return draws


def iterate_errors(design, draws):
    """Yield each truth's role and term, and the draws minus that truth."""
    mean = np.angle(np.exp(1j * draws["mu"]["Intercept"]).mean(axis=1))
    distances = np.abs(wrap_radians(mean[:, None] - design.truth["mu"]["Intercept"]))
    order = list(linear_sum_assignment(distances)[1])
    if design.uniform:
        order.append(design.k)
    for role, terms in design.truth.items():
        for term, values in terms.items():
            for index, coefficient_draws in enumerate(draws[role][term]):
                truth = values[order[index]]
                if "|" in term:
                    truth *= 2**0.5 if role == "weight" else 1  # the sd of a difference
                    coefficient_draws = (
                        np.minimum(coefficient_draws, MAX_DIRECTION_SD)
                        if role == "mu"
                        else coefficient_draws
                    )
                    error = np.log(coefficient_draws / truth)
                elif role == "weight":
                    error = coefficient_draws - (truth - values[order[-1]])
                elif role == "kappa" and term == "Intercept":
                    inverse_link = INVERSE_LINKS[design.link]
                    error = np.log((inverse_link(coefficient_draws) + 1e-12) / inverse_link(truth))
                elif role == "mu" and term != "x":
                    center = np.angle(np.exp(1j * (coefficient_draws - truth)).mean())
                    error = center + wrap_radians(coefficient_draws - truth - center)
                else:
                    error = coefficient_draws - truth
                yield role, term, error


def compute_z_score(error):
    """Return the truth's distance from the median, in sds of the tail on its side."""
    lower, median, upper = np.quantile(error, [0.025, 0.5, 0.975])
    return abs(median) / max((median - lower if median > 0 else upper - median) / 1.96, 1e-300)


def run_design(seed, is_plain=False):
    warnings.simplefilter("ignore", cm.MixtureWarning)
    design = sample_design(seed)
    start_time = time.process_time()
    model = build_model(design, is_plain)
    idata = model.fit(random_seed=seed, cores=1, progressbar=False)
    seconds = time.process_time() - start_time
    table = cm.summary(model, idata, groups=False)
    findings = cm.check(model, idata)
    errors = list(iterate_errors(design, read_draws(design, model, idata)))
    z_score, worst = max((compute_z_score(error), f"{role}:{term}") for role, term, error in errors)
    result = {
        "seed": seed,
        "k": design.k,
        "rows": len(design.data),
        "identified": is_identified(design),
        "r_hat": round(table.r_hat.max(), 4),
        "ess": int(table.ess_bulk.min()),
        "z": round(z_score, 2),
        "worst": worst,
        "serious": " ".join(dict.fromkeys(findings.check[findings.serious])),
        "cpu_seconds": round(seconds, 1),
    }
    for role in ROLES:
        effects = [
            error
            for error_role, term, error in errors
            if error_role == role and term in ("treatment", "x")
        ]
        result[f"{role}_effects"] = len(effects)
        result[f"{role}_covered"] = sum(0.05 < np.mean(error < 0) < 0.95 for error in effects)
    if is_plain:
        result["raw_r_hat"] = round(max(float(x.max()) for x in az.rhat(idata).values()), 4)
    return result


def run_plain_design(seed):
    return run_design(seed, is_plain=True)


def print_fractions(fractions):
    for name, (success_count, total) in fractions.items():
        print(f"{name}: {success_count} of {total}, {success_count / max(total, 1):.1%}")


def report_designs(results):
    identified = results[results.identified]
    is_wrong = results.z > MAX_Z_SCORE
    masks = {
        "identified and converged": (identified.r_hat <= 1.01) & (identified.ess >= 400),
        "identified and right (≥ 99%)": identified.z <= MAX_Z_SCORE,
        "identified with a serious finding (≤ 5%)": identified.serious != "",
        "wrong without a serious finding, of all (≤ 1%)": is_wrong & (results.serious == ""),
    }
    print_fractions({name: (mask.sum(), len(mask)) for name, mask in masks.items()})
    print_fractions(
        {
            f"90% intervals that cover an effect on {role} (86% to 94%)": (
                identified[f"{role}_covered"].sum(),
                identified[f"{role}_effects"].sum(),
            )
            for role in ROLES
        }
    )


def report_plain_designs(results):
    is_right = (results.z <= MAX_Z_SCORE) & (results.raw_r_hat <= 1.01)
    print_fractions(
        {
            "right, with raw R-hat ≤ 1.01": (is_right.sum(), len(results)),
            "the others with a serious finding": (
                (results.serious[~is_right] != "").sum(),
                (~is_right).sum(),
            ),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int)
    parser.add_argument("--identified", action="store_true", help="skip the other designs")
    parser.add_argument("--plain", action="store_true", help="identified designs, in bmb.Model")
    parser.add_argument("--structures", action="store_true", help="ties, swaps, labels and so on")
    parser.add_argument("--first", type=int, default=0, help="the first design's seed")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out")
    args = parser.parse_args()
    rows = []
    seeds = count(args.first)
    if args.structures:
        run = structured.run_design
        report = structured.report_designs
        design_count = 240
    elif args.plain:
        run = run_plain_design
        report = report_plain_designs
        design_count = 20
    else:
        run = run_design
        report = report_designs
        design_count = 300
    if args.plain or args.identified:
        seeds = (seed for seed in seeds if is_identified(sample_design(seed)))
    with ProcessPoolExecutor(args.workers) as pool:
        futures = [pool.submit(run, seed) for seed in islice(seeds, args.designs or design_count)]
        for future in as_completed(futures):
            row = future.result()
            rows.append(row)
            print(*row.values(), sep="\t", flush=True)
            if args.out:
                pd.DataFrame(rows).to_csv(args.out, index=False)
    report(pd.DataFrame(rows))
