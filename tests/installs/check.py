"""Install each extra in its own virtual environment, and test it outside the checkout.

`python tests/installs/check.py [CHECK...]` takes several minutes and requires a package index, so
it is not part of the test suite. It installs the last commit from a wheel or a git URL. Each extra
is tested on this interpreter with the versions in constraints.txt. The SDK's extras are also tested
on Python 3.11 with the lowest versions that pyproject.toml allows. `devices` builds a bundle on
this interpreter, then installs it, predicts and records on Python 3.11 and 3.15. `core` compiles
the core for each Python version, and `no-compiler` compiles an sdist with an empty PATH.
"""

import argparse
import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUNDLE_PATH = ROOT / "tests" / "fixtures" / "format-1" / "net.pcare"
CHURN_BUNDLE_PATH = BUNDLE_PATH.with_name("churn.pcare")
RELEASE_DIRECTORY = ROOT / "tests" / "fixtures" / "release-0.1.0"
PERSON = json.loads(BUNDLE_PATH.with_name("answers.json").read_text())["net"][0]["row"]
COMMIT = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
# pip caches the wheel of a URL with a commit, so the core is compiled once per Python version.
GIT_URL = f"git+file://localhost{ROOT.as_posix()}@{COMMIT}"
PINNED_CONSTRAINTS = (ROOT / "constraints.txt").read_text()
DEVICE_PYTHONS = ("python3.11", "python3.15")
# The interpreter and origin of each installation in the checks of the core.
CORE_CASES = {
    "core": [
        (python, origin)
        for python in (sys.executable, *DEVICE_PYTHONS)
        for origin in ("git", "wheel")
    ],
    "no-compiler": [(DEVICE_PYTHONS[0], "sdist")],
}
SDK_EXTRAS = ("none", "onnx", "tflite", "sign")
SCORE_AND_RECORD_SCRIPT = (
    "import pocketcare, sys\n"
    f"library = pocketcare.Library('library', open({str(RELEASE_DIRECTORY / 'test-signing.pub')!r}).read())\n"
    "model, row = library.load(library.install(sys.argv[1]).name), {'age': 70, 'systolic': 150}\n"
    f"store = pocketcare.Store('store.db', open({str(RELEASE_DIRECTORY / 'test-journal.pub')!r}).read())\n"
    "store.record(model, row, prediction := model.predict(row), case='a')\n"
    "assert store.export('.').assessments == 1\n"
    "print(prediction.risk)"
)
SIGN_EXTRA_SCRIPT = (
    "import pocketcare, sys\n"
    "try: pocketcare.Store('store.db', journal_key=bytes(range(32)))\n"
    "except pocketcare.PocketCareError as error: sys.exit(str(error))"
)
# A command that requires each extra. Without the extra, its error must give the pip command.
EXTRA_COMMANDS = {
    "onnx": ["pocketcare", "predict", BUNDLE_PATH, "person.jsonl", "--backend", "onnx"],
    "tflite": ["pocketcare", "predict", BUNDLE_PATH, "person.jsonl", "--backend", "tflite"],
    "sign": ["python", "-c", SIGN_EXTRA_SCRIPT],
    "app": ["python", "-m", "demo_app", "--help"],
    "export": ["pocketcare-export", "init", "clinic.csv", "--outcome", "died", "-o", "spec.toml"],
}
INCLUDED_EXTRAS = {"app": {"sign"}, "export": {"onnx", "tflite", "sign"}}
INCLUDED_EXTRAS["cluster"] = {"export", *INCLUDED_EXTRAS["export"]}
BUILD_COMMAND = [
    "pocketcare-export",
    "build",
    "spec.toml",
    "--data",
    "clinic.csv",
    "-o",
    "clinic.pcare",
]
# Dependencies that only some builds import, so BUILD_COMMAND would not detect a broken version.
OPTIONAL_IMPORTS_SCRIPT = (
    "import duckdb, imblearn, numba, onnxmltools, openpyxl, optuna, pyxform, skl2onnx, xgboost"
)
# The device workflow, which must require only the sign extra. It writes an export to inbox/.
DEVICE_EXPORT_SCRIPT = (
    "import json, pathlib, pocketcare\n"
    f"model, person = pocketcare.load({str(BUNDLE_PATH)!r}), json.load(open('person.jsonl'))\n"
    f"store = pocketcare.Store('phone.db', open({str(RELEASE_DIRECTORY / 'test-journal.pub')!r}).read())\n"
    "store.record(model, person, model.predict(person), case='a')\n"
    "store.record_outcome(model, 'a', 1)\n"
    "pathlib.Path('inbox').mkdir(); store.export('inbox')"
)
COLLECT_COMMAND = [
    "pocketcare-export",
    "collect",
    "inbox",
    "--key",
    RELEASE_DIRECTORY / "test-journal.key",
]
# API calls that require no extra.
NUMPY_ONLY_SCRIPT = (
    "import json, pocketcare\n"
    f"model, person = pocketcare.load({str(BUNDLE_PATH)!r}), json.load(open('person.jsonl'))\n"
    "model.explain_many([person]), model.advise(person), pocketcare.Filling(model)"
)
# Resolve every lazy export, and verify that the kv and po files are packaged.
UI_KIT_SCRIPT = (
    "import pocketcare, pocketcare_kivy as kit, demo_app.i18n, demo_app.system\n"
    "from demo_app.app import FieldApp\n"
    "names = [getattr(kit, name) for name in kit.__all__]\n"
    "kit.set_language('fr'); assert kit.translate('Next') != 'Next'\n"
    "demo_app.i18n.set_language('fr')\n"
    f"kit.FormView(pocketcare.load({str(BUNDLE_PATH)!r}), print)"
)
CLUSTER_BUILD_SCRIPT = (
    "import distributed, pocketcare_export\n"
    "where = {'host': '127.0.0.1', 'protocol': 'tcp://', 'dashboard_address': None}\n"
    "with distributed.LocalCluster(processes=False, **where) as c:\n"
    "    pocketcare_export.build('spec.toml', 'clinic.csv', 'c.pcare', scheduler=c.scheduler_address)"
)


def run_in_venv(directory, program, *arguments, expected_error=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [directory / "venv" / "bin" / program, *arguments]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    if expected_error:
        assert process.returncode, f"{command} did not fail with {expected_error}"
        assert expected_error in process.stderr, process.stderr
        assert "Traceback" not in process.stderr, process.stderr
    else:
        assert not process.returncode, process.stderr
    return process.stdout


def write_inputs(directory):
    rng = random.Random(0)
    ages = [rng.randint(20, 90) for _ in range(400)]
    rows = [(age, rng.randint(100, 180), int(rng.random() < age / 120)) for age in ages]
    with (directory / "clinic.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("age", "systolic", "died"), *rows])
    (directory / "person.jsonl").write_text(json.dumps(PERSON))
    log_lines = (f"Ann,2025-01-{day:02},video,1\n" for day in range(1, 29))
    (directory / "log.csv").write_text("learner,time,kind,count\n" + "".join(log_lines))


def iter_requirements(extra):
    """Yield the requirements of `extra`, recursing into the extras that it includes."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from project["dependencies"]
    for line in project["optional-dependencies"].get(extra, ()):
        if match := re.fullmatch(r"pocketcare\[(.*)\]", line):
            for name in match[1].split(","):
                yield from iter_requirements(name)
        else:
            yield line


def get_lowest_constraints(extra):
    """Pin each requirement of `extra` to its lower bound, in the format of a constraints file."""
    bounds = (
        re.fullmatch(r"([\w.-]+)>=([\d.]+)[^;]*(;.*)?", line) for line in iter_requirements(extra)
    )
    return "\n".join(f"{bound[1]}=={bound[2]}{bound[3] or ''}" for bound in bounds if bound)


def build_wheel(directory, python):
    """Build the wheel of `GIT_URL` for `python` in `directory`, and return its path."""
    pip = [sys.executable, "-m", "pip", "--python", shutil.which(python), "wheel", "-qq"]
    subprocess.run([*pip, "--no-deps", "-w", directory, f"pocketcare @ {GIT_URL}"], check=True)
    (wheel_path,) = directory.glob("*.whl")
    return wheel_path


def install_package(directory, python, extra, constraints, origin="wheel"):
    """Create `directory`/venv with `python`, and install `extra` into it.

    `origin` is "wheel", "git", or "sdist", which is installed with no program on PATH.
    """
    environment = dict(os.environ)
    source = GIT_URL
    if origin == "wheel":
        source = build_wheel(directory, python).as_uri()
    elif origin == "sdist":
        source = build_sdist(directory).as_uri()
        environment["PATH"] = str(directory / "missing")
        environment.pop("CC", None)
    subprocess.run([python, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    (directory / "constraints.txt").write_text(constraints)
    name = "pocketcare" if extra == "none" else f"pocketcare[{extra}]"
    pip = [sys.executable, "-m", "pip", "--python", directory / "venv/bin/python", "install", "-qq"]
    options = ["--no-compile", "-c", directory / "constraints.txt"]
    subprocess.run([*pip, *options, f"{name} @ {source}"], env=environment, check=True)
    write_inputs(directory)


def build_sdist(directory):
    """Build the sdist of the last commit in `directory`, and return its path."""
    subprocess.run(["git", "clone", "-q", ROOT, directory / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "venv", directory / "tools"], check=True)
    tools = [directory / "tools/bin/python", "-m"]
    subprocess.run([*tools, "pip", "install", "-qq", "build"], check=True)
    subprocess.run([*tools, "build", "-qq", "-s", "-o", directory, directory / "clone"], check=True)
    (sdist_path,) = directory.glob("*.tar.gz")
    return sdist_path


def check_core(directory):
    """Verify that the core in `directory`/venv is compiled and gives the released results."""
    script = "import pocketcare.core.trees as trees; print(trees.__file__)"
    module_path = Path(run_in_venv(directory, "python", "-c", script).strip())
    assert module_path.suffix == ".so", module_path
    assert module_path.resolve().is_relative_to(directory.resolve()), module_path
    arguments = [ROOT / "arm/check_fixtures.py", ROOT / "tests/fixtures", "numpy"]
    result = json.loads(run_in_venv(directory, "python", *arguments))
    assert result["largest_error"] < 1e-5, result
    assert not result["wrong_levels"], result
    run_in_venv(directory, "python", "-c", NUMPY_ONLY_SCRIPT)
    for wheel_path in directory.glob("*.whl"):
        with zipfile.ZipFile(wheel_path) as wheel:
            assert not [name for name in wheel.namelist() if name.endswith((".c", ".pxd"))]


def check_extra(directory, extra, is_sdk_only):
    """Test `extra` in the environment in `directory`. `is_sdk_only` means Python is older than 3.14."""
    assert "%" in run_in_venv(directory, "pocketcare", "predict", BUNDLE_PATH, "person.jsonl")
    installed_extras = {extra, *INCLUDED_EXTRAS.get(extra, ())}
    for name, command in EXTRA_COMMANDS.items():
        if is_sdk_only and name not in SDK_EXTRAS:
            run_in_venv(directory, *command, expected_error="requires Python 3.14")
        else:
            error = None if name in installed_extras else f'pip install ".[{name}]"'
            run_in_venv(directory, *command, expected_error=error)
    run_in_venv(directory, "python", "-c", NUMPY_ONLY_SCRIPT)
    run_in_venv(
        directory, "pocketcare", "calls", CHURN_BUNDLE_PATH, "log.csv", "--as-of", "2025-02-01"
    )
    if "sign" in installed_extras:
        run_in_venv(directory, "python", "-c", DEVICE_EXPORT_SCRIPT)
    if "export" in installed_extras:
        run_in_venv(directory, *COLLECT_COMMAND, "-o", "tables")
        assert "done" in (directory / "tables" / "net.csv").read_text()
        run_in_venv(directory, "python", "-c", OPTIONAL_IMPORTS_SCRIPT)
        run_in_venv(directory, *BUILD_COMMAND)
        assert (directory / "clinic.html").exists()
        assert "%" in run_in_venv(directory, "pocketcare", "predict", "clinic.pcare", "clinic.csv")
    if extra == "export":
        run_in_venv(
            directory,
            *BUILD_COMMAND,
            "--scheduler",
            "tcp://127.0.0.1:8786",
            expected_error='pip install ".[cluster]"',
        )
    if extra == "cluster":
        run_in_venv(directory, "python", "-c", CLUSTER_BUILD_SCRIPT)
    if extra == "app":
        run_in_venv(directory, "python", "-c", UI_KIT_SCRIPT)


def check_devices(directory, origin):
    """Build and sign a bundle on this interpreter, and use it on each of `DEVICE_PYTHONS`."""
    install_package(directory, sys.executable, "export", PINNED_CONSTRAINTS, origin)
    run_in_venv(directory, *EXTRA_COMMANDS["export"])
    run_in_venv(directory, *BUILD_COMMAND)
    run_in_venv(
        directory,
        "pocketcare-export",
        "sign",
        "clinic.pcare",
        "--key",
        RELEASE_DIRECTORY / "test-signing.key",
    )
    arguments = ["python", "-c", SCORE_AND_RECORD_SCRIPT, directory / "clinic.pcare"]
    expected_risk = float(run_in_venv(directory, *arguments))
    for python in DEVICE_PYTHONS:
        device_directory = directory / python
        device_directory.mkdir()
        install_package(device_directory, python, "sign", "", origin)
        assert abs(float(run_in_venv(device_directory, *arguments)) - expected_risk) < 1e-9


def run_checks(names):
    """Run each check in a temporary directory, and yield its description once it has passed."""
    for name in names:
        if name in CORE_CASES:
            for python, origin in CORE_CASES[name]:
                with tempfile.TemporaryDirectory() as directory:
                    install_package(Path(directory), python, "none", "", origin)
                    check_core(Path(directory))
                yield f"{name}: installs from {origin} and answers on {Path(python).name}"
            continue
        if name == "devices":
            for origin in ("wheel", "git"):
                with tempfile.TemporaryDirectory() as directory:
                    check_devices(Path(directory), origin)
                yield f"from {origin}: built here, scored and recorded on {DEVICE_PYTHONS}"
            continue
        environments = {sys.executable: PINNED_CONSTRAINTS}
        if name in SDK_EXTRAS:
            environments[DEVICE_PYTHONS[0]] = get_lowest_constraints(name)
        for python, constraints in environments.items():
            with tempfile.TemporaryDirectory() as directory:
                install_package(Path(directory), python, name, constraints)
                check_extra(Path(directory), name, is_sdk_only=python != sys.executable)
            yield f"{name}: works alone on {Path(python).name}"


def main():
    names = [*CORE_CASES, "none", *EXTRA_COMMANDS, "cluster", "devices"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=names)
    names = parser.parse_args().checks or names
    if "app" in names and not os.environ.get("DISPLAY"):
        parser.error("the app extra needs a display: run this under xvfb-run")
    for description in run_checks(names):
        print(description, flush=True)


if __name__ == "__main__":
    main()
