"""Compute a churn model's features from a learner's app events."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .cleaning import CleanedLog, Observation, clean_log
    from .clock_skew import estimate_last_logged_day
    from .deduplication import Columns, deduplicate_events, infer_file_boundaries, select_events
    from .event_parsing import TimedEvents, filter_valid_events
    from .features import DAYS_SINCE_LAST_USE, list_feature_names
    from .history import EventReader, History, ParsedEvents
    from .inactivity import detect_device_end_days
    from .log_calendar import detect_calendar
    from .log_rows import LogRows, find_export_columns
    from .reader import ActivityEncoder, create_feature_extractor
    from .timestamps import (
        SECONDS_PER_DAY,
        TimeParser,
        create_time_parser,
        infer_day_first,
        to_date,
    )
    from .types import Day
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "cleaning": ["CleanedLog", "Observation", "clean_log"],
            "clock_skew": ["estimate_last_logged_day"],
            "deduplication": [
                "Columns",
                "deduplicate_events",
                "infer_file_boundaries",
                "select_events",
            ],
            "event_parsing": ["TimedEvents", "filter_valid_events"],
            "features": ["DAYS_SINCE_LAST_USE", "list_feature_names"],
            "history": ["EventReader", "History", "ParsedEvents"],
            "inactivity": ["detect_device_end_days"],
            "log_calendar": ["detect_calendar"],
            "log_rows": ["LogRows", "find_export_columns"],
            "reader": ["ActivityEncoder", "create_feature_extractor"],
            "timestamps": [
                "SECONDS_PER_DAY",
                "TimeParser",
                "create_time_parser",
                "infer_day_first",
                "to_date",
            ],
            "types": ["Day"],
        },
    )
