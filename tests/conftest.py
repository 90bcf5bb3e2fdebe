import os
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def real_data():
    """Return a function that reads a published data set from the CIRCMIX_DATA directory."""
    data_directory = Path(
        os.environ.get("CIRCMIX_DATA", Path(__file__).parents[2] / "shared" / "data")
    )

    def read_dataset(name):
        if not (data_directory / name).exists():
            pytest.skip(f"{name} is not distributed with the project; set CIRCMIX_DATA")
        return pd.read_csv(data_directory / name)

    return read_dataset
