"""Train health-outcome models and export them as bundles for the PocketCare SDK."""

from typing import TYPE_CHECKING

from pocketcare.utils import export_lazily

from . import _startup

if TYPE_CHECKING:
    from .errors import CheckError, DataError, ExportError, SpecError
    from .pipelines.build.trained import build
    from .pipelines.collect.collect import collect
    from .pipelines.validate.evaluate import evaluate
    from .pipelines.validate.recalibrate import recalibrate
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "errors": ["CheckError", "DataError", "ExportError", "SpecError"],
            "pipelines.build.trained": ["build"],
            "pipelines.collect.collect": ["collect"],
            "pipelines.validate.evaluate": ["evaluate"],
            "pipelines.validate.recalibrate": ["recalibrate"],
        },
    )
