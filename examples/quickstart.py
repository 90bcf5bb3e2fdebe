"""Which headings were directed, and what did a magnet change? Simulated, so the truth is known."""

import bambi as bmb
import numpy as np
import pandas as pd

import bambi_circmix as cm

# Twenty birds head at about 350°. A magnet rotates the mean by 40° and lowers the directed weight.
rng = np.random.default_rng(1)
bird = np.repeat(np.arange(20), 40)
magnet = np.tile([0, 1], 400)
mean_heading = 350 + 40 * magnet + rng.normal(0, 12, 20)[bird]
log_odds = 1.5 - magnet + rng.normal(0, 0.7, 20)[bird]
is_directed = rng.logistic(size=800) < log_odds
kappa = np.where(is_directed, 8, 0)
data = pd.DataFrame(
    {
        "heading": np.degrees(rng.vonmises(np.radians(mean_heading), kappa)) % 360,
        "treatment": np.where(magnet, "magnet", "control"),
        "animal": bird,
    }
)

formula = bmb.Formula(
    "heading ~ treatment + (1|animal)",
    "kappa ~ treatment",
    "weight ~ treatment + (1|animal)",
)
model = cm.Model(formula, data, family="vonmises_uniform", units="degrees")
idata = model.fit(random_seed=1, progressbar=False)

tables = {
    "Coefficients": cm.summary(model, idata, groups=False),
    "Components": cm.components(model, idata),
    "Membership of the first headings": data[["heading"]].join(cm.membership(model, idata)).head(),
    "Membership of the first animals": cm.membership(model, idata, by="animal").head(),
}
for title, table in tables.items():
    print(f"\n{title}\n{table.round(2).to_string()}")
