"""Compute predictions, explanations and advice from a model bundle, offline."""

from typing import TYPE_CHECKING

from .utils.lazy import export_lazily

if TYPE_CHECKING:
    from . import fhir
    from .call_list.ranking import Call, CallList, calls
    from .counterfactuals.results import Advice, Option, Treatment, Treatments
    from .errors import (
        BundleError,
        DamagedFileError,
        InputError,
        OlderVersionError,
        PocketCareError,
        Problem,
        StorageError,
    )
    from .explanations.results import Explanation
    from .form_state.state import Filling
    from .inference.heads import Band, Prediction, Survival
    from .inputs.fields import Field
    from .latency import speed_test
    from .model import Model, load
    from .plans.results import Plan, Plans, Progress, Step
    from .storage.cases import is_case_open
    from .storage.library import Installed, Library
    from .storage.quarantine import list_quarantined_paths, quarantine_path
    from .storage.recovery import RecoveringDatabase
    from .storage.store import Exported, Store
    from .utils.atomic import remove_file, write_atomically
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "call_list.ranking": ["Call", "CallList", "calls"],
            "counterfactuals.results": ["Advice", "Option", "Treatment", "Treatments"],
            "errors": [
                "BundleError",
                "DamagedFileError",
                "InputError",
                "OlderVersionError",
                "PocketCareError",
                "Problem",
                "StorageError",
            ],
            "explanations.results": ["Explanation"],
            "form_state.state": ["Filling"],
            "inference.heads": ["Band", "Prediction", "Survival"],
            "inputs.fields": ["Field"],
            "latency": ["speed_test"],
            "model": ["Model", "load"],
            "plans.results": ["Plan", "Plans", "Progress", "Step"],
            "storage.cases": ["is_case_open"],
            "storage.library": ["Installed", "Library"],
            "storage.quarantine": ["list_quarantined_paths", "quarantine_path"],
            "storage.recovery": ["RecoveringDatabase"],
            "storage.store": ["Exported", "Store"],
            "utils.atomic": ["remove_file", "write_atomically"],
        },
        submodules=["fhir"],
    )
