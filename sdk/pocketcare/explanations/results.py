"""The result type of every feature attribution method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from ..errors import Problem


@dataclass(frozen=True)
class Explanation:
    """Feature attributions for one row. A positive contribution raises the risk.

    Shapley values sum to `score - baseline`. `conditions` has the condition that each contribution
    applies to, such as "systolic > 144" for LIME.
    """

    method: str
    scale: str
    baseline: float
    score: float
    contributions: dict[str, float]
    conditions: dict[str, str]
    warnings: tuple[Problem, ...]
    dangers: tuple[str, ...]
    _format_sentences: Callable[[dict[str, float]], dict[str, str]] = field(
        repr=False, compare=False
    )

    @cached_property
    def sentences(self) -> dict[str, str]:
        """Return a sentence per field, largest contribution first.

        Formatting is lazy because it takes as long as computing the contributions.
        """
        return self._format_sentences(self.contributions)

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(self.sentences.values())

    def _asdict(self) -> dict[str, Any]:
        names = [attribute.name for attribute in fields(self) if attribute.repr]
        return {name: getattr(self, name) for name in (*names, "reasons")}
