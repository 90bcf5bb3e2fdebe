"""The rules of docs/architecture.md that can be read from the source."""

import ast
import re
from pathlib import Path

import bambi as bmb
import pytest

import bambi_circmix as cm
from bambi_circmix._bambi.version import validate_bambi_version

PACKAGE = Path(cm.__file__).parent
SOURCES = {path.relative_to(PACKAGE): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def read_layers():
    """Return the line of each module or package in the table of docs/architecture.md."""
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: index for index, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def iterate_imported_layers(source):
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not isinstance(node, ast.If)]  # TYPE_CHECKING
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bambi_circmix"):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


def test_imports_go_to_lower_layers():
    layers = read_layers()
    for path, source in SOURCES.items():
        layer = path.parts[0].removesuffix(".py")
        if layer != "__init__":
            for imported in iterate_imported_layers(source):
                assert imported == layer or layers[imported] < layers[layer], (path, imported)


def test_frame_inspection_and_private_imports_are_in_the_bambi_package():
    pattern = r"_getframe|currentframe|^\s*(from|import) (bambi\.|formulae)"
    users = {path.parts[0] for path, text in SOURCES.items() if re.search(pattern, text, re.M)}
    assert users == {"_bambi"}


@pytest.mark.parametrize("version", ["0.21.0", "0.220.0", "0.23.0", "1.0.0"])
def test_other_bambi_release_raises_import_error(monkeypatch, version):
    monkeypatch.setattr(bmb, "__version__", version)
    with pytest.raises(ImportError, match=f"Bambi {version} is installed"):
        validate_bambi_version()


def test_rewritten_bambi_backend_raises_import_error(monkeypatch):
    monkeypatch.delattr(bmb.backend.PyMCModel, "INVLINKS")
    with pytest.raises(ImportError, match="pip install"):
        validate_bambi_version()
