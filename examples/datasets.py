"""Published data for the notebooks. None of it is distributed with this project.

If the environment variable CIRCMIX_DATA names a directory, each data set is read from the CSV file
there that `FILES` names, with the columns below. Otherwise it is downloaded from its source
repository, which needs ``rdata`` for R's files and ``pyarrow`` for Parquet.
"""

import io
import os
import warnings
from pathlib import Path
from urllib.request import urlopen

import pandas as pd

FILES = {
    "beetles": "beetles_foster2021.csv",
    "kerinci": "kerinci_camera_traps.csv",
    "locusts": "locust_sayin2025.csv",
    "turtles": "turtles_fisherB3.csv",
    "zhang_luck": "zhang_luck_2008.csv",
}
GITHUB = "https://raw.githubusercontent.com"
UNWRAP = f"{GITHUB}/jgraving/unwrap/3e701175b665a12f4a0dcda6643aef9ea4b7aecf/notebooks/datasets"
BMM = f"{GITHUB}/venpopov/bmm/5d1340780b0a2ab400d31ad55c3772f427dcd74d/data"
FISHER = f"{GITHUB}/circstat/pycircstat2/2dd1477937a0555fdcb396df19d88c3a1cda79e3/pycircstat2/data"
OVERLAP = f"{GITHUB}/cran/overlap/fba6b4465a62788f4da83c05eb556244da58b842/data"


def load(name):
    """Return one of the data sets in `FILES`."""
    if directory := os.environ.get("CIRCMIX_DATA"):
        return pd.read_csv(Path(directory) / FILES[name])
    return globals()[f"download_{name}"]().reset_index(drop=True)


def download_beetles():
    """Foster et al. (2021), from unwrap (Apache-2.0): beetle, light, trial, heading_deg."""
    raw = pd.read_csv(_download(f"{UNWRAP}/SecurityLightBergsig.txt"), sep="\t")
    light = raw.Experiment.str.endswith("ON").map({True: "on", False: "off"})
    return pd.DataFrame(
        {"beetle": raw.Beetle, "light": light, "trial": raw.Trial, "heading_deg": raw.Heading}
    )


def download_kerinci():
    """Ridout and Linkie (2009), from overlap (GPL-3 or later): zone, species, time_frac_day."""
    raw = _read_r(f"{OVERLAP}/kerinci.rda")
    return pd.DataFrame(
        {"zone": raw.Zone.astype(int), "species": raw.Sps.astype(str), "time_frac_day": raw.Time}
    )


def download_locusts():
    """Sayin et al. (2025), from unwrap (Apache-2.0): animal_id, step, direction_rad."""
    raw = pd.read_parquet(_download(f"{UNWRAP}/bimodal_locust.parquet"))
    step = raw.groupby("animal_id").cumcount() + 1
    return pd.DataFrame({"animal_id": raw.animal_id, "step": step, "direction_rad": raw.direction})


def download_turtles():
    """Stephens (1969), from pycircstat2 (MIT): direction_deg."""
    raw = pd.read_csv(_download(f"{FISHER}/fisher/B3.csv"), index_col=0)
    return raw.set_axis(["direction_deg"], axis=1)


def download_zhang_luck():
    """Zhang and Luck (2008), from bmm (GPL-2): subject, trial, set_size, error_rad."""
    raw = _read_r(f"{BMM}/zhang_luck_2008.rda")
    names = {"subID": "subject", "trial": "trial", "setsize": "set_size"}
    return raw[list(names)].rename(columns=names).astype(int).assign(error_rad=raw.response_error)


def _download(url):
    with urlopen(url, timeout=60) as response:
        return io.BytesIO(response.read())


def _read_r(url):
    import rdata

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor")  # a tibble is a data frame
        (table,) = rdata.read_rda(_download(url)).values()
    return table
