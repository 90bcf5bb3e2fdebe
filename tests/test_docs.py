import re
import runpy
import tomllib
from pathlib import Path

import bambi_circmix as cm

ROOT = Path(__file__).parents[1]


def test_api_reference_lists_every_public_name():
    documented = re.findall(r"^::: (.+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(documented) == sorted(f"bambi_circmix.{name}" for name in cm.__all__)


def test_citation_version_matches_project_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert f"version: {version}" in (ROOT / "CITATION.cff").read_text("utf-8").splitlines()


def test_relative_link_targets_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_quickstart_recovers_simulated_treatment_effect(capsys):
    tables = runpy.run_path(str(ROOT / "examples/quickstart.py"))["tables"]
    assert abs(tables["Coefficients"]["mean"]["treatment[magnet]"] - 40) < 6
    assert "p_directed" in capsys.readouterr().out
