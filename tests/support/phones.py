"""Simulated phones with controllable clocks, and a collector for their exports."""

import csv
from datetime import UTC, datetime, timedelta
from unittest import mock

from pocketcare import Store
from pocketcare_export import collect
from pocketcare_export.bundling.signing import generate_key_pair

START_TIME = datetime(2025, 1, 6, 9, tzinfo=UTC)


class SimulatedPhone:
    """Proxy a `Store` with a mocked clock.

    `phone.set_day(day).record(...)` runs at `START_TIME` plus `day + skew_days` days.
    """

    def __init__(self, path, key, skew_days=0):
        self.store = Store(path, key)
        self.skew_days = skew_days
        self._day = 0

    def set_day(self, day):
        self._day = day
        return self

    def __getattr__(self, name):
        current_time = START_TIME + timedelta(self._day + self.skew_days)
        mock_datetime = type("Clock", (datetime,), {"now": staticmethod(lambda: current_time)})

        def call_store_method(*arguments, **options):
            with mock.patch("pocketcare.storage.store.datetime", mock_datetime):
                return getattr(self.store, name)(*arguments, **options)

        return call_store_method


class ExportCollector:
    def __init__(self, directory):
        self.directory = directory
        self.input_directory = directory / "inbox"
        self.output_directory = directory / "tables"
        self.input_directory.mkdir()
        generate_key_pair(directory / "journal", "journal")
        self.key_path = directory / "journal.key"
        self._phone_count = 0

    def create_phone(self, skew_days=0):
        self._phone_count += 1
        public_key = (self.directory / "journal.pub").read_text()
        return SimulatedPhone(
            self.directory / f"phone-{self._phone_count}.db", public_key, skew_days
        )

    def collect_exports(self, **options):
        return collect(self.input_directory, self.output_directory, self.key_path, **options)

    def read_rows(self, name="simulated-patients"):
        with (self.output_directory / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))


def get_finding_codes(results):
    return {finding["code"] for finding in results["findings"]}
