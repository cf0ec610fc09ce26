"""python-for-android recipe that compiles the SDK. `android.gather` stages its source in src/."""

from pathlib import Path

from pythonforandroid.archs import Arch
from pythonforandroid.recipe import IncludedFilesBehaviour, PyProjectRecipe
from pythonforandroid.util import rmdir


class PocketCareRecipe(IncludedFilesBehaviour, PyProjectRecipe):
    src_filename = "src"
    depends = ["python3", "numpy"]  # noqa: RUF012

    def check_prebuilt(self, arch: Arch, msg: str = "") -> bool:
        """Skip the lookup on PyPI, where a package of this name would be somebody else's."""
        return False

    def should_build(self, arch: Arch) -> bool:
        """Always build: the source can change while its version stays the same."""
        return True

    def build_arch(self, arch: Arch) -> None:
        rmdir(str(Path(self.ctx.get_python_install_dir(arch.arch), "pocketcare")))
        super().build_arch(arch)

    def get_recipe_env(self, arch: Arch, **options: bool) -> dict[str, str]:
        environment = super().get_recipe_env(arch, **options)
        if arch.arch == "armeabi-v7a":
            # This overrides python-for-android's -mfpu=vfp. Android 6 and later require NEON.
            environment["CFLAGS"] += " -mfpu=neon"
        return environment


recipe = PocketCareRecipe()
