"""Serialize a net's tables and layers as bundle arrays, with optional int8 quantization."""

from dataclasses import dataclass, field

import numpy as np

from .serialized_model import SerializedModel

# One less than the int8 maximum, because rounding can increase a difference of two levels by one.
_QUANTIZATION_LEVELS = 126


@dataclass(frozen=True)
class FourierFeatures:
    """Fourier features of locations: sin((point - centre) @ frequencies + phases) @ weights."""

    centre: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class NetWeights:
    """The weights of a network. Each of `tables` has a row for a missing value, then one per knot."""

    knots: list[np.ndarray]
    tables: list[np.ndarray]
    bias: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    fourier_features: FourierFeatures | None = None


def quantize_layer(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `weights` to int8, and return them with one scale per output."""
    scale = np.maximum(abs(weights).max(0) / _QUANTIZATION_LEVELS, 1e-12).astype(np.float32)
    return np.rint(weights / scale).astype(np.int8), scale


def serialize_net(net: NetWeights, link: str, quantize: bool) -> SerializedModel:
    arrays = {
        "net.knots": np.concatenate(net.knots).astype(np.float32),
        "net.knot_starts": np.cumsum([0, *map(len, net.knots)]).astype(np.int32),
    }
    fourier_weights = (
        net.fourier_features.weights if net.fourier_features else np.zeros((0, len(net.bias)))
    )
    if net.fourier_features:
        for name in ("centre", "frequencies", "phases"):
            arrays[f"net.{name}"] = getattr(net.fourier_features, name).astype(np.float32)

    def build_first_layer(scale: np.ndarray | float, round_levels: bool) -> np.ndarray:
        # Round the levels, not their increments, so that errors do not accumulate along a table.
        to_level = np.rint if round_levels else np.asarray
        increments = [np.diff(to_level((table - table[0]) / scale), axis=0) for table in net.tables]
        return np.concatenate([*increments, to_level(fourier_weights / scale)])

    first_bias = net.bias + sum(table[0] for table in net.tables)
    for index, (weights, bias) in enumerate(
        [(build_first_layer(1.0, False), first_bias), *net.layers]
    ):
        scale = np.ones(len(bias), np.float32)
        if quantize:
            weights, scale = quantize_layer(weights)
            weights = weights if index else build_first_layer(scale, True)
        arrays[f"net.{index}.weights"] = weights.astype(np.int8 if quantize else float)
        arrays[f"net.{index}.scale"] = scale
        arrays[f"net.{index}.bias"] = bias.astype(np.float32 if quantize else float)
    return SerializedModel({"form": "net", "link": link, "layers": len(net.layers) + 1}, arrays)
