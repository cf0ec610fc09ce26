"""The teacher names that a spec accepts, and the settings schema of each."""

from typing import Annotated, Literal

from pydantic import Field

from ..errors import SpecError
from .score import ScoreSettings
from .validation import Count, NormalizeText, SpecTable

Weight = Annotated[float, Field(ge=0)]


AutoModelName = Annotated[
    Literal["linear", "regression", "boosting", "forest", "sep", "tabnet"], NormalizeText
]


class AutoSettings(SpecTable):
    """Settings of the auto teacher.

    If `models` is None, the models compatible with the outcome and the features are tried.
    """

    models: Annotated[tuple[AutoModelName, ...], Field(min_length=1)] | None = None

    def resolve_models(self, device_model_type: str | None, has_horizon: bool) -> AutoSettings:
        """Return settings that are compatible with `device_model_type` and `has_horizon`.

        Only boosting satisfies `form = "trees"`.
        """
        if has_horizon and (networks := set(self.models or ()) & set(NEURAL_TEACHERS)):
            raise SpecError(f"auto.models cannot have {min(networks)}, which takes classes only")
        if device_model_type == "trees" and not self.models and not has_horizon:
            return AutoSettings(models=("boosting",))
        return self


class LogisticSettings(SpecTable):
    """Settings of the logistic teacher. An unset `penalty` is tuned by cross-validation."""

    penalty: Annotated[float, Field(gt=0, le=1e9)] | None = None


class SepSettings(SpecTable):
    encoder: Annotated[Literal["fourier", "geoclip"], NormalizeText] = "fourier"
    width: Annotated[Count, Field(le=1024)] = 32
    latent: Annotated[Count, Field(le=256)] = 8
    reconstruction_weight: Weight = 1.0
    kl_weight: Weight = 0.01


class TabNetSettings(SpecTable):
    trials: Annotated[int, Field(ge=1, le=1000)] = 8
    ranges: Annotated[Literal["compact", "paper"], NormalizeText] = "compact"
    mask: Annotated[Literal["sparsemax", "entmax"], NormalizeText] | None = None
    smote_enn: bool = False
    jobs: Count | None = None


class XGBoostSettings(SpecTable):
    """Settings of the XGBoost teacher. Unset `depth` and `rounds` are tuned by cross-validation."""

    depth: Annotated[Count, Field(le=12)] | None = None
    rounds: Annotated[Count, Field(le=2000)] | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.08


LocalModelName = Annotated[Literal["logistic", "xgboost", "forest", "mlp"], NormalizeText]


class LocalSettings(SpecTable):
    repeats: Annotated[Count, Field(le=1000)] = 20
    tolerance: Annotated[float, Field(ge=0, lt=0.5)] = 0.01
    keep: tuple[str, ...] = ()
    models: Annotated[tuple[LocalModelName, ...], Field(min_length=1)] = (
        "logistic",
        "xgboost",
        "forest",
        "mlp",
    )
    jobs: Count | None = None


class SurvivalForestSettings(SpecTable):
    """Settings of the survival forest teacher.

    If `leaf` is None, the minimum leaf size is the row count of 15 people, or more in a large
    table.
    """

    trees: Annotated[Count, Field(le=5000)] = 200
    leaf: Count | None = None
    alpha: Annotated[float, Field(gt=0, le=1)] = 0.5
    minprop: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    mtry: Count | None = None
    jobs: Count | None = None


SETTINGS: dict[str, type[SpecTable]] = {
    "auto": AutoSettings,
    "logistic": LogisticSettings,
    "sep": SepSettings,
    "tabnet": TabNetSettings,
    "xgboost": XGBoostSettings,
    "local": LocalSettings,
    "score": ScoreSettings,
    "survival-forest": SurvivalForestSettings,
}
TEACHER_NAMES = tuple(SETTINGS)
SURVIVAL_TEACHERS = ("survival-forest",)
# Models of "auto" that are also standalone teachers, and support only classification.
NEURAL_TEACHERS = ("sep", "tabnet")
