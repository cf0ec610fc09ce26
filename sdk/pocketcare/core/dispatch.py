"""Select the build of the vectorized modules that suits this processor."""

import os
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, PathFinder


def select_search_path(init_path: str) -> list[str]:
    """Return the import path of the core, with the AVX2 build first if the processor supports it.

    Setting `POCKETCARE_DISABLE_AVX2` selects the baseline build. Raise ImportError if the package
    of `init_path` is not compiled.
    """
    core_directory = os.path.dirname(init_path)
    spec = PathFinder.find_spec("memory", [core_directory])
    if spec is None or not isinstance(spec.loader, ExtensionFileLoader):
        raise ImportError(
            f"{core_directory} is not compiled for this Python: "
            "in the PocketCare directory, run pip install ."
        )
    avx2_directory = os.path.join(core_directory, "avx2")
    if (
        not os.environ.get("POCKETCARE_DISABLE_AVX2")
        and os.path.isdir(avx2_directory)
        and import_module(".cpu", __package__).supports_avx2()
    ):
        return [avx2_directory, core_directory]
    return [core_directory]
