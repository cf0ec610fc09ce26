"""Re-export a package's names without importing their modules until first use (PEP 562)."""

import sys
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def export_lazily(
    package_name: str,
    names_by_module: Mapping[str, Collection[str]],
    submodules: Collection[str] = (),
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__all__`, `__getattr__` and `__dir__` for the package `package_name`.

    The keys of `names_by_module` are module paths relative to the package. Each of `submodules` is
    exported as a module.
    """
    module_by_name = {name: module for module, names in names_by_module.items() for name in names}
    exported_names = sorted([*module_by_name, *submodules])
    namespace = vars(sys.modules[package_name])

    def get_export(attribute_name: str) -> Any:
        if attribute_name in submodules:
            return import_module(f"{package_name}.{attribute_name}")
        if attribute_name not in module_by_name:
            raise AttributeError(f"module {package_name!r} has no attribute {attribute_name!r}")
        namespace[attribute_name] = getattr(
            import_module(f"{package_name}.{module_by_name[attribute_name]}"), attribute_name
        )
        return namespace[attribute_name]

    def list_attributes() -> list[str]:
        return sorted({*namespace, *exported_names})

    return exported_names, get_export, list_attributes
