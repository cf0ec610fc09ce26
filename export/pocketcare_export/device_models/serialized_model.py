"""The serialized representation of a device model."""

from dataclasses import dataclass

import numpy as np

from pocketcare import Field
from pocketcare.bundle import Arrays, StoredModel
from pocketcare.inference import apply_link, load_device_model


@dataclass(frozen=True)
class SerializedModel:
    """A device model's arrays and manifest section.

    `description` holds `form`, `link` and the keys specific to that model type.
    """

    description: StoredModel
    arrays: Arrays

    @property
    def form(self) -> str:
        return self.description["form"]

    def compute_outputs(self, fields: tuple[Field, ...], x: np.ndarray) -> np.ndarray:
        """Return the model's outputs for the encoded rows `x`, computed by the SDK runtime."""
        scores = load_device_model(self.description, self.arrays, fields).score_batch(x)
        return apply_link(self.description["link"], scores, self.description.get("calibration"))
