"""Compile `pocketcare.core`. The rest of the package configuration is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

# setuptools provides distutils, and must be imported first.
from setuptools import Extension, setup  # isort: split

from distutils.unixccompiler import UnixCCompiler

from Cython.Build import cythonize
from Cython.Utils import file_generated_by_this_cython
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

CORE_DIRECTORY = Path("sdk/pocketcare/core")
C_DIRECTORY = Path("build/cython")
JOB_COUNT = min(os.cpu_count() or 1, 8)
# Cython's helper functions, which every module would otherwise contain.
SHARED_MODULE = "pocketcare.core._cython"
# On x86-64 these are compiled a second time, for AVX2. See `pocketcare.core.dispatch`.
VECTORIZED_MODULES = (
    "binning",
    "coalitions",
    "dense",
    "forest",
    "nets",
    "tree_shap",
    "trees",
    "variants",
)
DIRECTIVES = {
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "infer_types": True,
    "auto_pickle": False,
    "binding": False,
}
# -O2 does not vectorize the tree loop.
FLAGS = [
    "-O3",
    "-g0",
    "-DNDEBUG",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-wrapv",
]


def requires_zig() -> bool:
    """Return whether to compile with PyPI's ziglang. MSVC lacks the builtins that the core uses."""
    if os.name == "nt":
        return True
    if "CC" in os.environ:
        return False
    # Run the compiler: macOS has a stub on PATH even if Xcode's tools are not installed.
    command = [*shlex.split(sysconfig.get_config_var("CC")), "-E", "-"]
    return not shutil.which(command[0]) or bool(
        subprocess.run(command, input=b"#include <stdio.h>", capture_output=True).returncode
    )


def create_zig_compiler(include_directories: list[str]) -> UnixCCompiler:
    """Return a compiler for the baseline processor. By default zig targets the native one."""
    command = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    compiler = UnixCCompiler()
    compiler.set_include_dirs(include_directories)
    if os.name == "nt":
        command += ["-target", "native-windows-gnu"]
        compiler.add_library_dir(os.path.join(sys.base_prefix, "libs"))
        # Python 3.11's pyconfig.h defines this only for MSVC.
        if sys.maxsize > 2**32:
            compiler.define_macro("MS_WIN64", "")
    link_flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    compiler.set_executables(
        compiler_so=[*command, "-fPIC"], linker_so=[*command, "-shared", *link_flags]
    )
    return compiler


def list_extensions() -> list[Extension]:
    return [
        Extension(f"pocketcare.core.{path.stem}", [path.as_posix()])
        for path in sorted(CORE_DIRECTORY.glob("*.py"))
        if path.stem not in ("__init__", "dispatch")
    ]


def generate_c_files() -> dict[str, str]:
    """Cythonize the modules that are out of date, and return each one's C file by module name.

    Cython's own check would include its .pxd files, which are new in each isolated build.
    """
    common_mtime = max(map(os.path.getmtime, ["setup.py", *CORE_DIRECTORY.glob("*.pxd")]))
    c_paths = {"_cython": str(C_DIRECTORY / "pocketcare/core/_cython.c")}
    stale_extensions = []
    for extension in list_extensions():
        source_path = Path(extension.sources[0])
        c_path = C_DIRECTORY / source_path.with_suffix(".c")
        c_paths[source_path.stem] = str(c_path)
        source_mtime = max(common_mtime, source_path.stat().st_mtime)
        if not file_generated_by_this_cython(str(c_path)) or c_path.stat().st_mtime < source_mtime:
            stale_extensions.append(extension)
    if stale_extensions:
        cythonize(
            [*stale_extensions, Extension(SHARED_MODULE, [])],
            force=True,
            compiler_directives=DIRECTIVES,
            build_dir=str(C_DIRECTORY),
            include_path=["sdk"],
            # The worker processes hang under Wine, and are untested on Windows itself.
            nthreads=0 if os.name == "nt" else JOB_COUNT,
            shared_utility_qualified_name=SHARED_MODULE,
            shared_utility_features_disabled=["MemoryView", "CythonFunction", "AutoPickle"],
        )
    return c_paths


def create_extension(name: str, c_path: str, flags: list[str]) -> Extension:
    # Only the vectorized modules may fuse a multiply and an add.
    contraction = "fast" if name.removeprefix("avx2.") in VECTORIZED_MODULES else "off"
    return Extension(
        f"pocketcare.core.{name}",
        [c_path],
        extra_compile_args=[*flags, f"-ffp-contract={contraction}"],
        extra_link_args=["-Wl,-x" if sys.platform == "darwin" else "-s"],
        libraries=[] if os.name == "nt" else ["m"],
    )


class BuildCore(build_ext):
    """Choose the modules and flags by probing the compiler, which may be a cross-compiler."""

    def run(self) -> None:
        if self.editable_mode:
            # pip's directory is temporary. This one lets a reinstall skip unchanged modules.
            self.build_lib = "build/editable"
        super().run()

    def build_extensions(self) -> None:
        if requires_zig():
            self.compiler = create_zig_compiler(self.include_dirs)
        if not self.can_compile("#include <Python.h>"):
            raise PlatformError(
                "cannot compile a file that includes Python.h. Install this Python's headers "
                "(Debian: apt install python3-dev; Fedora: dnf install python3-devel), "
                "and check CC if it is set"
            )
        flags = [*FLAGS, *self.select_target_flags()]
        c_paths = generate_c_files()
        cpu_path = c_paths.pop("cpu")
        self.extensions = [create_extension(name, path, flags) for name, path in c_paths.items()]
        if self.has_macro("__x86_64__"):
            self.extensions.append(create_extension("cpu", cpu_path, flags))
            # zig treats -mtune as -mcpu, which selects the instruction set.
            tuning_flags = [] if requires_zig() else ["-mtune=skylake-avx512"]
            avx2_flags = [*flags, "-mavx2", "-mfma", *tuning_flags]
            for name in VECTORIZED_MODULES:
                # Object files are named after their sources, so the second build needs a copy.
                path = shutil.copy2(c_paths[name], c_paths[name].removesuffix(".c") + ".avx2.c")
                self.extensions.append(create_extension(f"avx2.{name}", path, avx2_flags))
        for extension in self.extensions:
            extension._needs_stub = False  # `finalize_options` sets this on the declared ones.
        self.parallel = JOB_COUNT
        super().build_extensions()
        # On Windows, zig writes an import library next to each module.
        for path in Path(self.build_lib).rglob("*.lib"):
            path.unlink()

    def select_target_flags(self) -> list[str]:
        flags = []
        if not self.has_macro("__clang__"):
            # Without this, gcc unrolls the 16-lane loops before it can vectorize them.
            flags += ["--param=max-completely-peel-times=7", "--param=unroll-jam-max-unroll=0"]
        # NEON is optional on 32-bit ARM. A cross-build or a distributor sets CFLAGS instead.
        if "CFLAGS" not in os.environ and self.has_macro("__arm__"):
            features = Path("/proc/cpuinfo").read_text().split() if sys.platform == "linux" else []
            has_neon = "neon" in features or "asimd" in features
            if requires_zig():
                flags.append("-mcpu=baseline+neon" if has_neon else "-mcpu=baseline-neon")
            elif has_neon:
                flags += ["-march=armv7-a", "-mfpu=neon"]
        return flags

    def has_macro(self, name: str) -> bool:
        """Return whether the compiler defines `name`, in a universal2 build for both targets."""
        return self.can_compile(f"#ifndef {name}\n#error Probe result: no {name}\n#endif")

    def can_compile(self, source: str) -> bool:
        with TemporaryDirectory() as directory:
            path = Path(directory, "probe.c")
            path.write_text(f"{source}\n")
            try:
                self.compiler.compile([str(path)], output_dir=directory)
            except CompileError:
                return False
        return True

    def copy_extensions_to_source(self) -> None:
        if any(".avx2." in extension.name for extension in self.extensions):
            (CORE_DIRECTORY / "avx2").mkdir(exist_ok=True)
        super().copy_extensions_to_source()


# Cython's worker processes import this file.
if __name__ == "__main__":
    setup(
        ext_modules=list_extensions(),
        cmdclass={"build_ext": BuildCore},
        setup_requires=["ziglang>=0.17"] if requires_zig() else [],
    )
