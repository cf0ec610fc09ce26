import gc
import os
import pickle
import sys

import pytest

if sys.version_info < (3, 14):
    sys.exit("The test suite requires Python 3.14. Use `make test-device` for other versions.")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# torch's optimizers import this GPU compiler if it is installed. Its copy of LLVM segfaults in a
# process where a Kivy window has already loaded Mesa's LLVM.
sys.modules["triton"] = None

import pandas as pd
from filelock import FileLock

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export.distillation import search
from support.clinical_rules import (
    make_spec_with_rules,
    make_spec_without_rules,
    simulate_pressure_table,
)
from support.factories import (
    SPEC_DEFAULTS,
    build_test_bundle,
    make_churn_spec,
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)
from support.hypothesis_profile import use_seeded_profile

use_seeded_profile()


def pytest_collection_finish():
    """Exclude the objects of imported libraries from later garbage collections."""
    gc.freeze()


@pytest.fixture(scope="session")
def cached_builder(tmp_path_factory, worker_id):
    """Return a wrapper of `built` that shares one build per name among xdist workers."""
    base_directory = tmp_path_factory.getbasetemp()
    base_directory = base_directory if worker_id == "master" else base_directory.parent

    def build_cached(name, *arguments, **options):
        directory = base_directory / f"shared-{name}"
        result_path = directory / "result.pickle"
        with FileLock(f"{directory}.lock"):
            if not result_path.exists():
                directory.mkdir(exist_ok=True)
                result_path.write_bytes(
                    pickle.dumps(build_test_bundle(directory, *arguments, **options))
                )
        return pickle.loads(result_path.read_bytes())

    return build_cached


@pytest.fixture
def fast_distillation(monkeypatch):
    """Shorten distillation and relax `max_risk_error`, for tests that ignore fidelity."""
    monkeypatch.setitem(SPEC_DEFAULTS, "max_risk_error", 0.1)
    first_size, *larger_sizes = search.STUDENT_SIZES
    monkeypatch.setattr(
        search,
        "STUDENT_SIZES",
        (first_size._replace(row_count=10_000, step_count=600), *larger_sizes),
    )


@pytest.fixture(scope="session")
def trees_path(cached_builder):
    return cached_builder("trees", make_patient_spec(), simulate_patients())[0]


@pytest.fixture(scope="session")
def net_path(cached_builder):
    return cached_builder("net", make_patient_spec(teacher="sep"), simulate_patients())[0]


@pytest.fixture(scope="session", params=["trees_path", "net_path"])
def bundle_path(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def model(bundle_path):
    return pocketcare.load(bundle_path)


@pytest.fixture(scope="session")
def learner_log():
    return simulate_learners(400, 220)


@pytest.fixture(scope="session")
def churn_build(cached_builder, learner_log):
    users = pd.DataFrame({"learner": learner_log.learner.unique()})
    users["region"] = ["north", "south"] * (len(users) // 2)
    spec = make_churn_spec(generator="differentiable")
    return cached_builder("churn", spec, learner_log, users=users)


@pytest.fixture(scope="session")
def churn_model(churn_build):
    return pocketcare.load(churn_build[0])


@pytest.fixture(scope="session")
def survival_path(cached_builder):
    return cached_builder("survival", make_survival_spec(), simulate_survival_patients())[0]


@pytest.fixture(params=["today", "released"])
def manual_version(request):
    """Return the version of the manual whose examples a test runs."""
    return request.param


@pytest.fixture(scope="session")
def rules_bundle_path(cached_builder):
    return cached_builder("ruled", make_spec_with_rules(), simulate_pressure_table(), report=True)[
        0
    ]


@pytest.fixture(scope="session")
def model_with_rules(rules_bundle_path):
    return pocketcare.load(rules_bundle_path)


@pytest.fixture(scope="session")
def model_without_rules(cached_builder):
    return pocketcare.load(
        cached_builder("unruled", make_spec_without_rules(), simulate_pressure_table(500))[0]
    )
