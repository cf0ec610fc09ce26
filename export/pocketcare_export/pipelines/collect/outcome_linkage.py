"""Link each assessment of a case to its follow-up outcome, if there is one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from pocketcare.bundle import get_days_per_unit
from pocketcare.events import SECONDS_PER_DAY
from pocketcare.inputs import normalize_value
from pocketcare.storage import is_follow_up_exceeded

from .cases import get_sort_key, has_identity_conflict
from .clock_eras import ClockEras
from .records import OutcomeField
from .spool import Record, Spool

REGISTER_SOURCE = "register"
OutcomeValues = dict[str, object]


class _Episode(NamedTuple):
    """Consecutive visits and the outcomes recorded before the next visit.

    `default_status` is the follow-up status when there is no outcome.
    """

    visits: list[Record]
    outcome_entries: list[Record]
    default_status: str = "unknown"


@dataclass(frozen=True)
class OutcomeLinker:
    """Link one model's assessments to outcomes from devices and the register.

    `observation_ends` maps each device to its last export time, in Unix seconds. It includes the
    register if its end date is known.
    """

    spool: Spool
    eras: ClockEras
    observation_ends: dict[str, float]
    fields: tuple[OutcomeField, ...]
    follow_up_days: float | None
    recoded_versions: Collection[int]

    @property
    def _is_survival(self) -> bool:
        return len(self.fields) > 1

    def link_outcomes(
        self, visits: list[Record], outcome_entries: list[Record], register_rows: list[Record]
    ) -> dict[str, tuple[str, OutcomeValues]]:
        """Map the ID of each of `visits` to its (follow-up status, outcome).

        Outcomes come from `outcome_entries` and `register_rows`. The outcome is empty unless the
        status is "done".
        """
        if len(visits) > 1 and has_identity_conflict(visits):
            return {visit["id"]: ("conflict", {}) for visit in visits}
        episodes = list(self._split_episodes(visits, outcome_entries))
        results = {}
        for index, episode in enumerate(episodes):
            for visit in episode.visits:
                outcome_episode = self._select_episode(visit, episodes[index:])
                results[visit["id"]] = self._resolve_outcome(
                    visit, outcome_episode, register_rows, visits[0]
                )
        return results

    def _split_episodes(
        self, visits: list[Record], outcome_entries: list[Record]
    ) -> Iterator[_Episode]:
        if not visits:
            return
        if len({self.eras.get_era(entry["seconds"]) for entry in (*visits, *outcome_entries)}) > 1:
            yield _Episode(visits, outcome_entries)  # A clock is invalid, so the order is unknown.
            return
        timeline = sorted(_make_times_monotonic([*visits, *outcome_entries]), key=get_sort_key)
        runs = [list(run) for _, run in groupby(timeline, itemgetter("kind"))]
        for index, run in enumerate(runs):
            if run[0]["kind"] != "assessment":
                continue
            if index + 1 < len(runs):
                yield _Episode(run, runs[index + 1])
            # Allow a day for clock skew and for historical records entered out of order.
            elif index == 1 and run[-1]["seconds"] - runs[0][-1]["seconds"] < SECONDS_PER_DAY:
                yield _Episode(run, runs[0])
            else:
                yield _Episode(run, [], "after_outcome" if index else "unknown")

    def _select_episode(self, visit: Record, episodes: list[_Episode]) -> _Episode:
        """Select the episode whose outcome applies to `visit`, preferring an adverse outcome.

        A patient who was discharged may be readmitted and die within the first visit's follow-up
        window.
        """
        follow_up_end = visit["seconds"] + (self.follow_up_days or 0) * SECONDS_PER_DAY
        episodes_in_window = [
            episode
            for episode in episodes[1:]
            if episode.outcome_entries and episode.outcome_entries[0]["seconds"] <= follow_up_end
        ]
        adverse_episodes = (
            episode
            for episode in (episodes[0], *episodes_in_window)
            if episode.outcome_entries and episode.outcome_entries[-1]["is_bad"]
        )
        return next(
            adverse_episodes,
            (episodes_in_window if self._is_survival and episodes_in_window else episodes[:1])[-1],
        )

    def _resolve_outcome(
        self, visit: Record, episode: _Episode, register_rows: list[Record], first_visit: Record
    ) -> tuple[str, OutcomeValues]:
        # A device's later outcome supersedes its earlier one. No source outranks another.
        sorted_entries = sorted(episode.outcome_entries, key=itemgetter("number"))
        outcome_entries = list({entry["device"]: entry for entry in sorted_entries}.values())
        if not self._is_follow_up_complete(visit, [*outcome_entries, *register_rows]):
            return "waiting", {}
        if not outcome_entries and not register_rows:
            return episode.default_status, {}
        if any(entry["version"] in self.recoded_versions for entry in outcome_entries):
            return "conflict", {}
        last_visit = episode.visits[-1]
        if self._is_survival:
            event_times = [
                self._rebase_event_time(entry, last_visit, visit) for entry in outcome_entries
            ]
            return self._merge_survival_outcomes(
                event_times
                + [self._rebase_event_time(row, first_visit, visit) for row in register_rows]
            )
        elapsed_days = self._compute_days_between(visit, last_visit) or 0
        if is_follow_up_exceeded(elapsed_days, self.follow_up_days):
            return "too_early", {}  # The outcome belongs to a later visit.
        values = [_get_outcome_values(source)[0] for source in (*outcome_entries, *register_rows)]
        if len(set(map(normalize_value, values))) > 1 or not self.fields:
            return "conflict", {}
        return "done", {self.fields[0].name: values[0]}

    def _is_follow_up_complete(self, visit: Record, outcome_records: list[Record]) -> bool:
        """Return whether the follow-up window of `visit` ended within each observation window.

        The windows are those of the assessing device and of the sources of `outcome_records`. Until
        its window ends, a device has recorded early deaths but not survivors. A source device that
        records only one outcome value, such as deaths, is ignored.
        """
        if not (days := self.follow_up_days or visit["follow_up_days"]):
            return True
        start = visit["seconds"]
        observation_end = self.observation_ends.get(visit["device"])
        if observation_end is None:
            return False
        era = self.eras.get_era(observation_end)
        if self.eras.get_era(start) != era:
            # The clock was reset in between. The next entry after the reset bounds the visit time.
            start = self.spool.find_next_timestamp(
                visit["device"], visit["number"], self.eras.get_era_bounds(era)
            )
        source_ends = [
            self.observation_ends.get(name, observation_end)
            for name in (outcome_record["device"] for outcome_record in outcome_records)
            if name == REGISTER_SOURCE or len(self.spool.outcomes_by_device[name]) > 1
        ]
        earliest_end = min(
            [
                observation_end,
                *(source_end for source_end in source_ends if self.eras.get_era(source_end) == era),
            ]
        )
        return start is not None and start + days * SECONDS_PER_DAY <= earliest_end

    def _compute_days_between(self, start_entry: Record, end_entry: Record) -> float | None:
        is_comparable = self.eras.get_era(start_entry["seconds"]) == self.eras.get_era(
            end_entry["seconds"]
        )
        return (
            (end_entry["seconds"] - start_entry["seconds"]) / SECONDS_PER_DAY
            if is_comparable
            else None
        )

    def _rebase_event_time(
        self, outcome_record: Record, origin_visit: Record, visit: Record
    ) -> tuple[object, float | None]:
        """Return (event, time) of `outcome_record`, timed from `visit` rather than `origin_visit`."""
        event, time = _get_outcome_values(outcome_record)
        if not isinstance(time, int | float):
            return event, None
        if origin_visit["id"] == visit["id"]:
            return event, time
        offset_days = self._compute_days_between(visit, origin_visit)
        days_per_unit = get_days_per_unit(self.fields[1].unit)
        return event, None if offset_days is None or not days_per_unit else round(
            time + offset_days / days_per_unit, 3
        )

    def _merge_survival_outcomes(
        self, event_times: list[tuple[object, float | None]]
    ) -> tuple[str, OutcomeValues]:
        """Return the status and the outcome with the longest follow-up in `event_times`.

        A censored observation is consistent with any later event; other disagreements are
        conflicts.
        """
        observations = sorted(
            ((time, str(event)) for event, time in event_times if time is not None), reverse=True
        )
        if len(observations) < len(event_times) or observations[0][0] < 0:
            return "unknown", {}
        (time, event) = observations[0]
        censored_values = self.fields[0].values[:1]
        if any(
            other_event != event and (other_event not in censored_values or other_time == time)
            for other_time, other_event in observations
        ):
            return "conflict", {}
        return "done", {self.fields[0].name: event, self.fields[1].name: time}


def _get_outcome_values(outcome_record: Record) -> list[object]:
    """Return the first two outcome values of `outcome_record`, padded with None.

    They are selected by position, since a later version may rename the columns.
    """
    return [*outcome_record["outcome"].values(), None, None][:2]


def _make_times_monotonic(entries: list[Record]) -> Iterator[Record]:
    """Yield `entries` with timestamps that never decrease within a device.

    This preserves creation order when a device's clock was set back.
    """
    max_timestamps: dict[str, float] = {}
    for entry in sorted(entries, key=itemgetter("number")):
        timestamp: float = entry["seconds"]
        max_timestamps[entry["device"]] = max(
            timestamp, max_timestamps.get(entry["device"], timestamp)
        )
        yield entry | {"seconds": max_timestamps[entry["device"]]}
