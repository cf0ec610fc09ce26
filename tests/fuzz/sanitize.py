"""Fuzz under AddressSanitizer and UBSan: python tests/fuzz/sanitize.py TARGET [libFuzzer options].

This builds an instrumented copy of the SDK in build/sanitize, so that libFuzzer also sees the
coverage of the compiled core, and then runs run.py on it. With the TARGET `pytest`, it runs pytest
with the remaining arguments instead. It needs clang and atheris.
"""

import filecmp
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIRECTORY = ROOT / "build" / "sanitize"
SEED_INPUT_COUNT = 100
# clang appends each "+" argument to its command line, so these override the flags in setup.py.
COMPILER_FLAGS = [
    "-O1",
    "-gline-tables-only",
    "-fno-omit-frame-pointer",
    "-fsanitize=address,undefined,fuzzer-no-link",
    # Cython's argument parsing adds 0 to a null pointer.
    "-fno-sanitize=pointer-overflow",
    "-fno-sanitize-recover=all",
    # A callback for each comparison is too slow in the kernels' loops.
    "-fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth",
    "-Wno-ignored-optimization-argument",
]


def copy_sources():
    """Mirror the SDK's sources, copying only changed files so that the build is incremental."""
    for pattern in ("setup.py", "sdk/pocketcare/**/*.py", "sdk/pocketcare/**/*.pxd"):
        for copy_path in BUILD_DIRECTORY.glob(pattern):
            if not (ROOT / copy_path.relative_to(BUILD_DIRECTORY)).exists():
                copy_path.unlink()
        for source_path in ROOT.glob(pattern):
            copy_path = BUILD_DIRECTORY / source_path.relative_to(ROOT)
            if not copy_path.exists() or not filecmp.cmp(source_path, copy_path, shallow=False):
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source_path, copy_path)


def build_core():
    environment = os.environ | {
        "CC": "clang",
        "LDSHARED": "clang -shared",
        "CCC_OVERRIDE_OPTIONS": "#" + " ".join(f"+{flag}" for flag in COMPILER_FLAGS),
    }
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", "sdk"]
    subprocess.run(command, cwd=BUILD_DIRECTORY, env=environment, check=True)


def create_corpus(target):
    """Return the persistent corpus of `target`, seeded so that fuzzing starts from every fixture."""
    corpus_directory = BUILD_DIRECTORY / "corpus" / target
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for seed in range(SEED_INPUT_COUNT):
        (corpus_directory / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(80))
    return corpus_directory


def run_sanitized(target, options):
    """Replace this process with one that imports the instrumented SDK."""
    import_paths = [BUILD_DIRECTORY / "sdk", ROOT / "export", ROOT, atheris.path()]
    environment = os.environ | {
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        # Python's own allocator would hide errors in small objects.
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join(map(str, import_paths)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    if target == "pytest":
        # A sanitizer reports to file descriptor 2 and exits, so pytest must not capture that.
        arguments = ["-m", "pytest", "--capture=sys"]
    else:
        corpus_directory = create_corpus(target)
        arguments = [
            str(ROOT / "tests" / "fuzz" / "run.py"),
            target,
            str(corpus_directory),
            "-detect_leaks=0",
            f"-artifact_prefix={BUILD_DIRECTORY}/",
        ]
        # libFuzzer reproduces input files only if it is given no directory.
        if any(map(os.path.isfile, options)):
            arguments.remove(str(corpus_directory))
    os.execve(sys.executable, [sys.executable, *arguments, *options], environment)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    copy_sources()
    build_core()
    run_sanitized(sys.argv[1], sys.argv[2:])
