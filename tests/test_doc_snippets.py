"""Run every Python block of the README and the manual, page by page, with short chains."""

import re
from pathlib import Path

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference, sample_headings

import bambi_circmix as cm
from bambi_circmix.comparison import cross_validation
from bambi_circmix.inference import sampling
from bambi_circmix.model import fit

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}
RADIAN_PAGES = {"brms.md", "structures.md"}  # whose models leave units= out
# The setup that a page's text assumes, where it differs from the default formula.
FORMULAS = {
    "results.md": [
        "heading ~ treatment + temperature + species + (1|animal)",
        "weight ~ (1|animal)",
    ],
    "plots.md": ["heading ~ treatment + temperature + (1|animal)"],
    "comparing.md": ["heading ~ 1"],
}


def simulate_data(period):
    rng, row = np.random.default_rng(0), np.arange(144)
    directions = {
        name: rng.uniform(0, period, 144)
        for name in ("target", "sun", "landmark", "non_target_1", "non_target_2", "non_target_3")
    }
    response = sample_headings(rng, 144, directions["target"], 10, 0.8, period)
    columns = {
        "heading": sample_headings(
            rng, 144, period * np.resize([0.1, 0.1, 0.6], 144), 12, 0.95, period
        ),
        "response": response,
        "error": compute_angular_difference(response, directions["target"], period),
        "animal": 6 + row // 48,
        "id": row // 24,
        "treatment": rng.choice(["sham", "lesion"], 144),
        "light": rng.choice(["dark", "lit"], 144),
        "species": rng.choice(["tiger", "macaque"], 144),
        "set_size": rng.choice([2, 4], 144),
        "temperature": rng.uniform(10, 30, 144),
    }
    return pd.DataFrame(columns | directions).astype({"treatment": "category"})


@pytest.fixture
def short_fits(monkeypatch):
    validate_options = fit.validate_fit_options
    short = {"draws": 100, "tune": 100, "chains": 2, "progressbar": False}
    monkeypatch.setattr(
        fit, "validate_fit_options", lambda **options: validate_options(**options | short)
    )
    monkeypatch.setattr(sampling, "_MAX_THINNING", 1)
    monkeypatch.setattr(cross_validation, "_PARTICLE_COUNT", 200)


# Short chains do not converge, and Bambi and Dask have warnings of their own.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", BLOCKS)
def test_python_blocks_run(page, short_fits, tmp_path, monkeypatch):
    if any("distributed" in block for block in BLOCKS[page]):
        pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    period = 2 * np.pi if page in RADIAN_PAGES else 360
    data = simulate_data(period)
    data.to_csv("headings.csv", sep=";", decimal=",", index=False)
    formula = bmb.Formula(*FORMULAS.get(page, ["heading ~ treatment + (1|animal)"]))
    model = cm.Model(formula, data, units=period)
    namespace = {"az": az, "bmb": bmb, "cm": cm, "np": np, "pd": pd, "plt": plt}
    namespace |= {"data": data, "plan": data, "formula": formula, "model": model, "simpler": model}
    namespace |= {"idata": model.fit(random_seed=0), "ax": plt.subplots()[1]}
    for index, block in enumerate(BLOCKS[page], 1):
        exec(compile(block, f"{page}, block {index}", "exec"), namespace)
    plt.close("all")
