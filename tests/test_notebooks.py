"""Run the notebooks with short chains, and assert the results that their text states."""

import os
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
FILES = runpy.run_path(str(EXAMPLES / "datasets.py"))["FILES"]

# name: (data set name, assertions appended as the last cell)
NOTEBOOKS = {
    "daily_activity": (
        "kerinci",
        """
assert result.table.index[0] == "2"
assert (overlaps["2"][["mean", "lower", "upper"]] - [0.42, 0.32, 0.53]).abs().max(axis=None) < 0.03
""",
    ),
    "directed_headings": (
        "beetles",
        """
population = cm.sector_probability(model, idata, 157.5, 247.5, population=True, prob=0.95)
for actual in typical, population:
    assert ((actual.lower < [0.229, 0.778]) & (actual.upper > [0.229, 0.778])).all()
assert cm.mean_direction(model, idata, population=True).defined.tolist() == [False, True]
""",
    ),
    "locusts": (
        "locusts",
        """
assert 0.5 < cm.fidelity(model, idata, "animal_id")["mean"]["mixes"] < 0.75
assert cm.predictive_check(model, idata, random_seed=1).query("level == 'serial'").flagged.all()
assert result.table.index[0] == "mix"
assert 0.4 < seeming["mean"]["mixes"] < 0.65
""",
    ),
    "priors_and_labels": (None, "assert abs(counts.mean() - home.sum()) < 4"),
    "turtles": (
        "turtles",
        """
assert set(result.table.index[:2]) == {"M4A", "M4B"}
assert apart.quantile(0.055) < 180 < apart.quantile(0.945)
""",
    ),
    "working_memory": (
        "zhang_luck",
        "assert table.published.between(table.lower, table.upper).all()",
    ),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_satisfies_assertions(path, real_data, tmp_path, monkeypatch):
    dataset_name, assertions = NOTEBOOKS[path.stem]
    if dataset_name:
        real_data(FILES[dataset_name]).to_csv(tmp_path / FILES[dataset_name], index=False)
    monkeypatch.setenv("CIRCMIX_DATA", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent), prepend=os.pathsep)
    notebook = nbformat.read(path, as_version=4)
    (parameters_cell,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameters_cell.source += "\nSAMPLING |= {'draws': 400, 'chains': 2, 'cores': 1}"
    notebook.cells.append(nbformat.v4.new_code_cell(assertions))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": EXAMPLES}}).execute()
