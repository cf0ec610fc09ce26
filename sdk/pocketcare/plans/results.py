"""Result types of activity planning."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Any

from ..errors import Problem


@dataclass(frozen=True)
class Plan:
    """One activity plan. `steps` are the requested actions, and `events` adds their co-occurring
    events.

    `risk` is the prediction on `until` with `events` appended to the history. A `robust` plan
    satisfies the margin and stays below the threshold after `IDLE_DAYS` more idle days. `kept` is
    the serialized plan, which `Model.progress` takes.
    """

    events: list[dict[str, Any]]
    until: date
    risk: float
    robust: bool
    effort: float
    text: str
    steps: list[dict[str, Any]]
    kept: str


@dataclass(frozen=True)
class Plans:
    """Plan options, analogous to `Advice`. `risk` is the risk on `until` with no activity."""

    status: str
    risk: float
    until: date
    options: tuple[Plan, ...]
    caveat: str
    warnings: tuple[Problem, ...]
    risk_now: float


@dataclass(frozen=True)
class Step:
    """One action on one day. It is `done` only if an event of `kind` is logged on `day`."""

    day: date
    kind: str
    label: str
    text: str
    done: bool


@dataclass(frozen=True)
class Progress:
    """Progress through a plan. `status` is due, rest, done, not_needed or none; `text` describes
    it.

    `plan` has the remaining steps. `renewed` is "missed" or "ended" if the saved plan was replaced
    for that reason, and `notice` describes it. Save `kept` and pass it to the next call.
    """

    status: str
    text: str
    steps: tuple[Step, ...]
    due: tuple[Step, ...]
    days_done: int
    days_asked: int
    summary: str
    plan: Plan | None
    renewed: str
    notice: str
    kept: str
    caveat: str
    warnings: tuple[Problem, ...]
