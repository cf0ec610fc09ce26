"""Build the report section on device model fidelity and on backend size, latency and parity."""

import platform
import time

import numpy as np

import pocketcare
from pocketcare.bundle import MODEL_FILES
from pocketcare.inference import BACKENDS

from ..privacy import assign_anonymous_bins
from .content import Item, Lines, Section, Table
from .context import BuildContext

_TIMED_CALL_COUNT = 200
_TRAINING_SPLIT_NOTE = (
    "The differences are the shipped model's. It learned from every row, so the AUC lost comes "
    "from distilling a teacher that was trained without the test rows."
)


def build_device_section(context: BuildContext) -> Section:
    test_cohort = context.dataset.test
    conversion = context.results.conversion
    fidelity = conversion.fidelity
    teacher_risk = conversion.teacher_risk
    fidelity_rows = [
        ("Mean difference in risk", f"{fidelity.mean_error:.2g}"),
        ("AUC or C-index lost", f"{round(fidelity.auc_loss, 4) + 0.0:.4f}"),
        ("Decisions that differ", f"{conversion.compute_flip_rate(context.model.threshold):.1%}"),
        ("Bundle size", f"{context.file_stats.bytes / 1000:.0f} KB"),
    ]
    bin_indexes = assign_anonymous_bins(teacher_risk, test_cohort.person, 15)
    series = {}
    if bin_indexes.min() >= 0:
        teacher_means, device_means = (
            list(np.bincount(bin_indexes, risk) / np.bincount(bin_indexes))
            for risk in (teacher_risk, conversion.device_risk)
        )
        series = {"groups of test rows": (teacher_means, device_means)}
    axis_max = max((max(x) for x, _ in series.values()), default=1)
    note = f"Timed on the machine that built it ({platform.machine()}). A phone is slower."
    header = ["backend", "model size", "one prediction", "largest difference from numpy"]
    uses_split_teacher = (
        context.dataset.fold_ids is not None
        and conversion.device is not context.teacher.exact_model
    )
    items: list[Item] = [
        Table(
            "Against its teacher",
            [],
            fidelity_rows,
            _TRAINING_SPLIT_NOTE if uses_split_teacher else "",
        ),
        Table("Backends", header, [_benchmark_backend(context, name) for name in BACKENDS], note),
        Lines(
            "Device against teacher",
            "teacher's risk",
            "device's risk",
            series,
            {"equal": ([0, axis_max], [0, axis_max])},
            joined=False,
        ),
    ]
    return Section("On the device", "", items)


def _benchmark_backend(context: BuildContext, backend: str) -> list[str]:
    model = pocketcare.Model(context.bundle, backend)
    rows = model.made_up_rows()[:1]
    durations = []
    for _ in range(_TIMED_CALL_COUNT):
        start = time.perf_counter()
        for row in rows:
            model.predict(row)
        durations.append(time.perf_counter() - start)
    model_type = context.bundle.manifest["model"]["form"]
    array_size_bytes = sum(
        array.nbytes for key, array in context.bundle.arrays.items() if key.startswith(model_type)
    )
    size_bytes = (
        len(context.bundle.files[MODEL_FILES[backend]])
        if backend in MODEL_FILES
        else array_size_bytes
    )
    error = context.file_stats.backend_error.get(backend)
    return [
        backend,
        f"{size_bytes / 1000:.0f} KB",
        f"{np.median(durations) * 1e6:.0f} \u00b5s",
        "" if error is None else f"{error:.1g}",
    ]
