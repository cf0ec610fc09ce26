"""Test what import-linter does not: import cycles, package exports and undocumented names."""

import ast
import pkgutil
import re
from graphlib import TopologicalSorter
from importlib.util import find_spec

import grimp
import pytest

import pocketcare
import pocketcare_export
from pocketcare.i18n.phrases import ENGLISH, Phrases
from pocketcare_export.spec.teachers import SETTINGS
from pocketcare_export.teachers.registry import TEACHER_MODULES
from support.released import FIXTURES, ROOT

MANUAL_TEXT = "\n".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
INIT_PATHS = sorted(
    path
    for directory in ("sdk", "export", "demo_app", "benchmarks", "arm")
    for path in (ROOT / directory).rglob("__init__.py")
)


def find_undocumented_names(names):
    return {name for name in names if not re.search(rf"`(model\.)?{name}[`(]", MANUAL_TEXT)}


@pytest.mark.parametrize(
    "package", ["pocketcare", "pocketcare_export", "pocketcare_kivy", "demo_app"]
)
def test_package_has_no_import_cycle_including_type_checking(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert (
        len(list(TopologicalSorter(imports).static_order()))
        == len(imports)
        > (50 if package in ("pocketcare", "pocketcare_export") else 10)
    )


@pytest.mark.parametrize("path", INIT_PATHS, ids=lambda path: str(path.parent.relative_to(ROOT)))
def test_init_module_only_reexports(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    assert ast.get_docstring(tree)
    for statement in tree.body[1:]:
        source = ast.unparse(statement)
        assert source.startswith(("from ", "__all__ = ", "__path__ = ", "if TYPE_CHECKING:")), (
            source
        )
        if isinstance(statement, ast.If):
            # What type checkers see must be what the package exports at run time.
            call = statement.orelse[0].value
            names_by_module = {node.module: [a.name for a in node.names] for node in statement.body}
            submodules = [ast.literal_eval(keyword.value) for keyword in call.keywords]
            assert names_by_module.pop(None, []) == (submodules[0] if submodules else [])
            assert {module: sorted(names) for module, names in names_by_module.items()} == (
                ast.literal_eval(call.args[1])
            )


@pytest.mark.parametrize("package", [pocketcare, pocketcare_export])
def test_lazy_exports_resolve_and_are_not_shadowed_by_modules(package):
    module_names = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert module_names & set(package.__all__) <= {"fhir"}
    assert all(getattr(package, name) for name in package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "unknown_name")


def test_teacher_registry_covers_every_trained_teacher():
    assert TEACHER_MODULES.keys() == SETTINGS.keys() - {"score"}
    for module in TEACHER_MODULES.values():
        assert find_spec(f"pocketcare_export.teachers.{module}")


def test_public_model_and_phrase_names_are_documented():
    names = [*dir(pocketcare.load(FIXTURES / "net.pcare")), *dir(Phrases), *ENGLISH]
    assert not find_undocumented_names(
        name for name in [*names, *pocketcare.__all__] if name[0] != "_"
    )


@pytest.mark.parametrize(
    ("directory", "call_pattern"),
    [
        ("sdk", r"(?:make_input_error|_make_error|make_problem)\(\s*|Problem\(\s*[^,]+,\s*"),
        ("export", r"(?:findings\.add_finding|Finding)\(\s*"),
    ],
)
def test_problem_and_finding_codes_are_documented(directory, call_pattern):
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / directory).rglob("*.py"))
    codes = set(re.findall(rf'(?:{call_pattern})"(\w+)"', source))
    assert len(codes) > 12
    assert not find_undocumented_names(codes)
