"""The layout that docs/architecture.md describes."""

import ast
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "schemas": set(),
    "verify": {"schemas"},
    "prompts": {"schemas"},
    "generate": {"schemas", "prompts", "verify"},
    "export": {"schemas", "prompts"},
    "cli": {"schemas", "verify", "generate", "export"},
}
MAY_NOT_USE = {
    "schemas": {"torch", "ray", "openai"},
    "prompts": {"torch", "ray", "openai"},
    "verify": {"ray", "openai"},
    "export": {"ray", "openai"},
    "cli": {"ray", "openai"},
}
# Each folder of generate/ imports only from those before it.
GENERATE = ["problems", "search", "authors", "cluster", "driver", "evaluation", "importing", "service"]


def imports(path):
    """Dotted names, with ours made absolute."""
    package = ["kernelgrove", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    names = [name for path in (ROOT / package).rglob("*.py") for name in imports(path)]
    assert {name[1] for name in names if name[0] == "kernelgrove"} - {package} <= MAY_IMPORT[package]
    assert not {name[0] for name in names} & MAY_NOT_USE.get(package, set())


@pytest.mark.parametrize("folder", GENERATE)
def test_the_folders_of_generate_import_one_way(folder):
    names = [name for path in (ROOT / "generate" / folder).rglob("*.py") for name in imports(path)]
    inside = {name[2] for name in names if name[:2] == ["kernelgrove", "generate"]}
    assert names and not inside & set(GENERATE[GENERATE.index(folder) + 1 :])
    assert folder == "cluster" or "ray" not in {name[0] for name in names}


def test_every_folder_of_generate_has_its_place():
    assert {path.parent.name for path in ROOT.glob("generate/*/__init__.py")} == set(GENERATE)


@pytest.mark.parametrize("module", ["pool", "dispatcher", "queue", "workers", "connect"])
def test_the_verifier_pool_knows_nothing_of_searches_or_run_logs(module):
    parts = {part for name in imports(ROOT / f"generate/cluster/{module}.py") for part in name}
    assert not parts & {"search", "authors", "hosts", "prompts", "runlog", "RunLog", "Record", "Candidate", "Search"}


def test_a_name_stands_for_one_class():
    files = [path for top in MAY_IMPORT for path in (ROOT / top).rglob("*.py") if "starters" not in path.parts]
    trees = (ast.parse(path.read_text()) for path in files)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_every_package_is_listed_for_installing():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent.relative_to(ROOT) for top in MAY_IMPORT for path in (ROOT / top).rglob("__init__.py")]
    assert set(listed) == {"kernelgrove", *(".".join(["kernelgrove", *folder.parts]) for folder in folders)}


@pytest.mark.parametrize(("module", "heavy"), [("cli.main", "pydantic"), ("verify", "torch"), ("generate", "torch")])
def test_importing_stays_light(module, heavy):
    check = f"import sys, kernelgrove.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
