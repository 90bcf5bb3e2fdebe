"""Draw the figures of the README and the docs, from simulated data.

python docs/figures/draw.py
"""

from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
from PIL import Image

import bambi_circmix as cm

formula = bmb.Formula(
    "heading ~ treatment + (1|animal)", "kappa ~ treatment", "weight ~ treatment + (1|animal)"
)
design = pd.DataFrame(
    {
        "animal": np.arange(20).repeat(30),
        "treatment": np.tile(["control", "shifted"], 300),
        "heading": np.linspace(0, 359, 600),
    }
)
truth = {"Intercept": 350, "treatment": 70, "1|animal_sigma": 8}
truth |= {"kappa_Intercept": 9, "kappa_treatment": -2}
truth |= {"weight_Intercept": 1.6, "weight_treatment": -1.6, "weight_1|animal_sigma": 1}
data = cm.simulate(cm.Model(formula, design, units="degrees"), truth, random_seed=1)
model = cm.Model(formula, data, units="degrees")
idata = model.fit(random_seed=1, progressbar=False)

figures = {
    "fit": cm.plot_fit(model, idata, by="treatment", view="compass"),
    "components": cm.plot_components(model, idata, "treatment"),
    "membership": cm.plot_membership(model, idata, by="animal"),
}
for name, figure in figures.items():
    path = Path(__file__).with_name(f"{name}.png")
    figure.savefig(path, dpi=100 if name == "fit" else 80)
    Image.open(path).convert("RGB").quantize(96).save(path, optimize=True)
