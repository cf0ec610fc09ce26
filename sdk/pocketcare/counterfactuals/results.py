"""Result types of counterfactual advice and of treatment ranking."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import Problem
from ..inputs.fields import Answer


@dataclass(frozen=True)
class Option:
    """One counterfactual. `risk` is the result of `predict` with `changes` applied.

    `prototype` is the index of the nearest prototype. `optimal` means that no permitted changes
    that clear the margin cost less; False means only that this is unproved.
    """

    changes: dict[str, Answer]
    risk: float
    robust: bool
    cost: float
    text: str
    prototype: int | None
    optimal: bool = False

    @property
    def lines(self) -> list[str]:
        return self.text.splitlines()


@dataclass(frozen=True)
class Advice:
    """Counterfactual options for one row, whose current risk is `risk`.

    `status` is refer, unsure, not_needed, found, partial or none. `proved` is true if an exhaustive
    search found no option that clears the margin. `dangers` lists the danger signs that caused
    "refer".
    """

    status: str
    risk: float
    options: tuple[Option, ...]
    proved: bool
    caveat: str
    warnings: tuple[Problem, ...]
    dangers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Treatment:
    """One treatment or a combination. `changes` holds any modified model inputs."""

    names: tuple[str, ...]
    risk: float
    changes: dict[str, Answer]
    text: str


@dataclass(frozen=True)
class Treatments:
    """Treatment options in ascending order of risk. `status` is refer, unsure, found or none."""

    status: str
    risk: float
    options: tuple[Treatment, ...]
    caveat: str
    warnings: tuple[Problem, ...]
    dangers: tuple[str, ...] = ()


# The triage levels at which advice is withheld, and the status returned for each.
WITHHELD_STATUS_BY_LEVEL = {"danger": "refer", "unsure": "unsure"}
