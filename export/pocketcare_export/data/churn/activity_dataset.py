"""Build a dataset from an event log, with several prediction dates per user.

Splits are grouped by user.
"""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pocketcare import BundleError, Field
from pocketcare.bundle import StoredAction, StoredActivity, StoredEvents
from pocketcare.events import (
    ActivityEncoder,
    EventReader,
    History,
    TimeParser,
    create_feature_extractor,
    list_feature_names,
)
from pocketcare.plans import IDLE_DAYS, ActionSet

from ...errors import DataError, SpecError
from ...findings import Findings
from ...spec.feature import Feature
from ...spec.outcome import Outcome
from ...spec.schema import Spec
from ...utils.progress import log_message
from ..cohort import Cohort, SurvivalCohort
from ..dataset import MIN_PEOPLE, Dataset, split_cohort
from ..labels import find_label_indexes
from ..profiling import profile_field
from ..sources import Data
from . import labels
from .event_log import open_event_log

MAX_ROWS = 60_000
_DATES_PER_USER = 12
_MAX_TRACKED_KINDS = 9


@dataclass(frozen=True, eq=False)
class ActivityCohort(SurvivalCohort):
    """A survival cohort of activity features.

    `person` indexes `users` and `histories`, and `day` is each row's prediction date.
    """

    day: np.ndarray
    users: tuple[str, ...]
    histories: tuple[History, ...]
    activity: StoredActivity

    @property
    def manifest_sections(self) -> dict[str, Any]:
        return {"activity": self.activity}

    def create_row_encoder(self, max_blanks: int) -> ActivityEncoder:
        return ActivityEncoder(self.fields, self.activity)

    def describe_outcome(self, outcome: Outcome) -> str:
        churn_gap = self.activity["churn_gap"]
        return f"a last active day within {self.horizon:g} days, followed by {churn_gap} idle days"

    def get_history(self, row_index: int) -> History:
        """Return the user's history up to and including the prediction date of `row_index`."""
        days, counts = self.histories[self.person[row_index]]
        day_count = days.searchsorted(self.day[row_index], "right")
        return History(days[:day_count], counts[:day_count])

    def generate_synthetic_rows(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Generate `row_count` synthetic rows, 90% of them from perturbed histories.

        Perturbing histories preserves the correlations between features. Each is a real history
        evaluated within 7 days of its prediction date, or extended by a random plan.
        """
        row_indexes = rng.integers(len(self), size=row_count * 9 // 10)
        days = self.day[row_indexes] + rng.integers(-7, 8, len(row_indexes))
        plan_days = self.activity["plan_days"]
        event_reader = EventReader(self.activity)
        actions = ActionSet(event_reader, self.activity["actions"])
        windows = []
        for row_index, day in zip(row_indexes.tolist(), days.tolist(), strict=True):
            if not actions.kinds or rng.random() < 0.6:
                history = self.histories[self.person[row_index]]
                windows.append((history, max(day, history.days[0])))
                continue
            past_history = self.get_history(row_index)
            start_day = self.day[row_index] + 1
            shape = (plan_days, len(actions.kinds))
            plan_mask = rng.random(shape) < rng.random() ** 2 * (rng.random(shape[1]) < 0.6)
            daily_counts = actions.to_daily_counts(plan_mask)
            active_offsets = np.flatnonzero(daily_counts[:, 0])
            history = History(
                np.append(past_history.days, start_day + active_offsets),
                np.vstack([past_history.counts, daily_counts[active_offsets]]),
            )
            windows.append((history, start_day + plan_days - 1 + IDLE_DAYS * rng.integers(2)))
        synthetic_rows = compute_activity_features(windows, self.activity)
        return np.concatenate(
            [synthetic_rows, super().generate_synthetic_rows(row_count - len(synthetic_rows), rng)]
        )


def compute_activity_features(
    windows: list[tuple[History, int]], activity_config: StoredActivity
) -> np.ndarray:
    """Compute the SDK's features for each (history, day) pair in `windows`.

    `activity_config` sets the window length. The result has shape [windows, features].
    """
    return create_feature_extractor(activity_config).compute_rows(windows)


def load_activity_dataset(
    spec: Spec, train_source: Data, test_source: Data | None, findings: Findings
) -> Dataset:
    """Read the event log `train_source`, and optionally `test_source`, as a churn dataset."""
    assert spec.events is not None
    try:
        TimeParser(spec.events.timezone)
    except BundleError as error:
        raise SpecError(f"events.timezone: {error}") from None
    with open_event_log(
        train_source, spec.events, findings, spec.encoding, spec.skip_bad_rows
    ) as log:
        events, actions = _build_event_config(
            spec, log.count_users_by_kind(), log.has_time_of_day()
        )
        histories = log.read_histories(events)
    if len(histories) < MIN_PEOPLE:
        raise DataError(f"a model needs {MIN_PEOPLE} users, and the log has {len(histories)}")
    activity: StoredActivity = {
        **events,
        "plan_days": spec.plan_days,
        "actions": actions,
        "churn_gap": _resolve_churn_gap(spec, histories, log.end_days),
    }
    cohort = build_activity_cohort(spec, histories, activity, log.end_days)
    test_cohort = None
    if test_source is not None:
        with open_event_log(
            test_source, spec.events, findings, spec.encoding, spec.skip_bad_rows
        ) as log:
            test_histories = log.read_histories(activity)
        if shared_users := test_histories.keys() & histories.keys():
            findings.add_finding(
                "test_overlap",
                f"{len(shared_users)} users of the test log are in training too, and are left out of it.",
            )
        if len(test_histories) - len(shared_users) < 2:
            raise DataError("the test log has no users of its own")
        unseen_histories = {
            user: history for user, history in test_histories.items() if user not in shared_users
        }
        test_cohort = build_activity_cohort(spec, unseen_histories, activity, log.end_days)

    def read_test_cohort(reference_cohort: Any) -> Cohort:
        assert test_cohort is not None
        return replace(test_cohort, fields=reference_cohort.fields, times=reference_cohort.times)

    profile_cohort = partial(_profile_activity_fields, activity=activity)
    return split_cohort(
        spec, cohort, profile_cohort, None if test_source is None else read_test_cohort
    )


def _resolve_churn_gap(spec: Spec, histories: dict[str, History], end_days: dict[str, int]) -> int:
    if isinstance(spec.outcome.churn_gap, int):
        return spec.outcome.churn_gap
    limits = spec.outcome.max_returning_share, spec.outcome.max_returning_activity
    churn_gap = labels.select_churn_gap(
        histories.values(), np.array([end_days[user] for user in histories]), *limits
    )
    log_message(f"Churn is {churn_gap} idle days in a row.")
    return churn_gap


def _build_event_config(
    spec: Spec, user_counts_by_kind: dict[str, int], has_time_of_day: bool
) -> tuple[StoredEvents, dict[str, StoredAction]]:
    """Return the device's event configuration, and `spec.actions` keyed by the log's labels.

    The tracked kinds are the actions, then the first of `user_counts_by_kind`, up to
    `_MAX_TRACKED_KINDS`.
    """
    assert spec.events is not None
    kinds = tuple(user_counts_by_kind) if spec.events.kind else ("event",)
    actions = {
        kinds[find_label_indexes([name], kinds, "actions")[0]]: action
        for name, action in spec.actions.items()
    }
    tracked_kinds = [*actions, *(kind for kind in user_counts_by_kind if kind not in actions)]
    tracked_kinds = (
        sorted(tracked_kinds[: max(_MAX_TRACKED_KINDS, len(actions))]) if spec.events.kind else []
    )
    events: Any = {
        **spec.events.to_time_config(),
        "has_clock": has_time_of_day,
        "kinds": tracked_kinds,
        "other_kinds": sorted(set(user_counts_by_kind) - set(tracked_kinds)),
    }
    return events, {
        kind: StoredAction(max_per_day=action.max_per_day, cost=action.cost)
        for kind, action in actions.items()
    }


def build_activity_cohort(
    spec: Spec,
    histories: dict[str, History],
    activity_config: StoredActivity,
    end_days: dict[str, int],
) -> ActivityCohort:
    """Build a cohort from prediction dates sampled uniformly from the days at risk in `histories`.

    `end_days` maps each user to the last observed day. Uniform sampling keeps the model calibrated
    on any day. A fixed number of rows per user would overweight short histories, which is selection
    on the outcome.
    """
    churn_gap = activity_config["churn_gap"]
    rng = np.random.default_rng(spec.seed)
    at_risk_days = [
        labels.find_days_at_risk(history.days, churn_gap, end_days[user])
        for user, history in histories.items()
    ]
    total_days = sum(map(len, at_risk_days))
    if not total_days:
        raise DataError(f"the log is too short to show anyone idle for {churn_gap} days")
    stride = max(1, round(total_days / min(MAX_ROWS, _DATES_PER_USER * len(at_risk_days))))
    dates = [days[rng.integers(stride) :: stride] for days in at_risk_days]
    pairs = list(zip(histories.values(), dates, strict=True))
    time, event = np.concatenate(
        [
            labels.compute_time_to_churn(history.days, as_of, churn_gap, end_days[user])
            for user, (history, as_of) in zip(histories, pairs, strict=True)
        ],
        1,
    )
    person_ids = np.repeat(np.arange(len(dates)), list(map(len, dates)))
    feature_names = list_feature_names(EventReader(activity_config).metrics)
    return ActivityCohort(
        fields=tuple(
            Field(name, "number", _format_feature_label(name), range=(0, 1e15), computed=True)
            for name in feature_names
        ),
        classes=("stays", "stops"),
        bad=(1,),
        x=compute_activity_features(
            [(history, day) for history, as_of in pairs for day in as_of.tolist()], activity_config
        ),
        y=event.astype(int),
        person=person_ids,
        unit=person_ids,
        time=time.astype(float),
        horizon=float(spec.outcome.horizon or 0),
        times=(),
        day=np.concatenate(dates),
        users=tuple(histories),
        histories=tuple(histories.values()),
        activity=activity_config,
    )


def _format_feature_label(feature_name: str) -> str:
    """Return the display label of `feature_name`, such as `quiz: active days in 7 days`."""
    text = re.sub(r"^events\[(.*)\]_(?=[^]]*$)", r"\1: ", feature_name)
    return (
        re.sub(r"_?(\d+)d$", r" in \1 days", text).replace(":  in", ": events in").replace("_", " ")
    )


def _profile_activity_fields(cohort: Any, is_training: np.ndarray, activity: StoredActivity) -> Any:
    reader = EventReader(activity)
    actionable_metrics = {
        reader.metrics[index] for index in ActionSet(reader, activity["actions"]).metric_indexes
    }
    actionable_metrics |= (
        set(reader.metrics) - {f"events[{kind}]" for kind in reader.kinds}
        if actionable_metrics
        else set()
    )
    feature = Feature(type="number", range=(0, 1e15))
    fields = []
    for field, values in zip(cohort.fields, cohort.x.T, strict=True):
        field = profile_field(field, feature, values[:, None], cohort.person, is_training)
        # Tell the generator which features the permitted actions can change, and in which direction.
        if (
            any(field.name.startswith(f"{metric}_") for metric in actionable_metrics)
            and field.seen[1] > field.seen[0]
        ):
            direction = "down" if field.name.endswith("_days_since") else "up"
            field = field._replace(change=direction, safe=(0, field.seen[1]))
        fields.append(field)
    return replace(cohort, fields=tuple(fields))
