"""Measure one release of the field app in-process and print the results as JSON.

app.py runs this script. It imports no benchmark module, because it also runs with release 0.1.0 on
the import path.
"""

import gc
import json
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

WINDOW_SIZE = 360, 640


def create_window():
    from kivy.config import Config

    for key, size in zip(("width", "height"), WINDOW_SIZE, strict=True):
        Config.set("graphics", key, size)
    from kivy.core.window import Window

    return Window


def _create_app(bundle_directory, data_directory):
    """Create the app without keys but not in trial mode, which writes no drafts or records."""
    from demo_app import app

    if not hasattr(app, "Programme"):  # release 0.1.0
        return app.FieldApp(Path(bundle_directory), Path(data_directory))
    config = app.Programme(allow_unsigned=True, keep_answers=False)
    return app.FieldApp(Path(bundle_directory), Path(data_directory), programme=config)


def measure_launch(start_time, bundle_directory=None, data_directory=None):
    """Measure the seconds from `start_time` to the first frame that lists every model.

    If `bundle_directory` is None, measure to the first frame of an empty Kivy app.
    """
    window = create_window()
    if bundle_directory:
        app = _create_app(bundle_directory, data_directory)
        expected_count = len(list(Path(bundle_directory).glob("*.pcare")))
    else:
        from kivy.app import App

        app = App()
        expected_count = 0
    times = {}

    def record_frame(_window):
        listed_count = sum(
            getattr(widget, "text", "").lower().startswith("model") and widget.text[-1].isdigit()
            for widget in app.root.walk()
        )
        if listed_count == expected_count and not times:
            times.update(listed=time.time() - float(start_time), cpu=time.process_time())
        if times and not getattr(getattr(app, "assessment_flow", None), "is_starting", False):
            times.setdefault("loaded", time.time() - float(start_time))
            app.stop()
        elif times:
            window.canvas.ask_update()

    window.bind(on_flip=record_frame)
    app.run()
    return times


class ReleaseDriver:
    def __init__(self, bundle_directory, data_directory):
        from kivy.base import EventLoop

        window = create_window()

        EventLoop.ensure_window()
        self.app = _create_app(bundle_directory, data_directory)
        self._loop = EventLoop
        window.add_widget(self.app.build())
        self.wait_until_idle()

    @property
    def is_busy(self):
        return self.app.worker.pending

    def wait_until_idle(self):
        idle_frame_count = 0
        while idle_frame_count < 4:
            self._loop.idle()
            idle_frame_count = 0 if self.is_busy else idle_frame_count + 1

    def open_form(self, name):
        from demo_app import assess

        if not hasattr(self, "_model"):
            self._model = self.app.library.load(name)
        assess.open_form(self.app, self._model)

    def enter_answers(self, row):
        for name, question in self.app.page.questions.items():
            question.input.text = str(row[name])

    def open_next_page(self):
        return False

    def submit_form(self):
        self.app.page.submit()


class CurrentDriver(ReleaseDriver):
    @property
    def is_busy(self):
        from pocketcare_kivy import worker

        return worker.pending or self.app.assessment_flow.is_starting

    def open_form(self, name):
        self.app.assessment_flow.start_assessment(name)

    def enter_answers(self, row):
        for name, question in self.app.assessment_flow.form_view.questions.items():
            question.entry.text = str(row[name])

    def open_next_page(self):
        if self.app.assessment_flow.form_view.filling.is_last_page:
            return False
        self.app.assessment_flow.form_view.submit_page()
        return True

    def submit_form(self):
        self.app.assessment_flow.form_view.submit_page()


def get_python_cpu_time():
    """Return the CPU seconds of the UI and worker threads, excluding software rendering."""
    clocks = (time.pthread_getcpuclockid(thread.ident) for thread in threading.enumerate())
    return sum(map(time.clock_gettime, clocks))


def measure_screens(release, bundle_directory, data_directory, model_name, round_count):
    """Measure the CPU seconds until each screen is rendered and its background work ends."""
    driver = {"released": ReleaseDriver, "current": CurrentDriver}[release](
        bundle_directory, data_directory
    )
    rows = json.loads(Path(bundle_directory, "rows.json").read_text())
    times = defaultdict(list, collection=[])

    def record_gc_time(phase, _info):
        if phase == "start":
            times["collection"].append(-time.thread_time())
        else:
            times["collection"][-1] += time.thread_time()

    def time_action(screen, action, *arguments):
        python_start = get_python_cpu_time()
        process_start = time.process_time()
        has_run = action(*arguments) is not False
        if has_run:
            driver.wait_until_idle()
            times[screen].append(get_python_cpu_time() - python_start)
            times[f"{screen}, drawn"].append(time.process_time() - process_start)
        return has_run

    gc.callbacks.append(record_gc_time)
    for row in rows[: int(round_count)]:
        time_action("form", driver.open_form, model_name)
        while True:
            driver.enter_answers(row)
            driver.wait_until_idle()
            if not time_action("page", driver.open_next_page):
                break
        time_action("result", driver.submit_form)
        driver.app.open_tab("assess")
        driver.wait_until_idle()
        for tab in ("learn", "assess"):
            time_action("tab", driver.app.open_tab, tab)
    gc.callbacks.remove(record_gc_time)
    assert len(read_journal(data_directory)) == int(round_count), (
        f"expected {round_count} journal entries"
    )
    return times


def measure_memory(bundle_directory, data_directory, model_name, assessment_count):
    """Return resident bytes and live object count after each assessment, with no forced GC."""
    import psutil
    from kivy.clock import Clock

    driver = CurrentDriver(bundle_directory, data_directory)
    memory_samples = []
    rows = json.loads(Path(bundle_directory, "rows.json").read_text())
    Clock._max_fps = 500
    for index in range(int(assessment_count)):
        driver.open_form(model_name)
        driver.wait_until_idle()
        while True:
            driver.enter_answers(rows[index % len(rows)])
            if not driver.open_next_page():
                break
        driver.submit_form()
        driver.wait_until_idle()
        driver.app.open_tab("assess")
        driver.wait_until_idle()
        memory_samples.append((psutil.Process().memory_info().rss, len(gc.get_objects())))
    assert len(read_journal(data_directory)) == int(assessment_count), (
        f"expected {assessment_count} journal entries"
    )
    return memory_samples


def read_journal(data_directory):
    import pocketcare

    return pocketcare.Store(Path(data_directory, "store.db")).journal()


if __name__ == "__main__":
    job = {"launch": measure_launch, "screens": measure_screens, "memory": measure_memory}[
        sys.argv[1]
    ]
    print(json.dumps(job(*sys.argv[2:])))
