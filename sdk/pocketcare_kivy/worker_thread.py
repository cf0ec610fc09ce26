"""Run inference and disk I/O on one background thread, in submission order."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kivy.clock import Clock

ResultCallback = Callable[[Any], object]


def _raise_error(error: Exception) -> None:
    raise error


def _is_expected_error(error: BaseException) -> bool:
    # Import lazily, so that an app can draw its first screen before the SDK is loaded.
    from pocketcare import PocketCareError

    return isinstance(error, PocketCareError | OSError)


class Worker:
    """Serial job queue for the UI thread. `failed` is the default error callback."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._futures_by_topic: dict[object, Future[Any]] = {}
        self.failed: ResultCallback = _raise_error
        self.pending = 0

    def run(
        self,
        job: Callable[[], object],
        done: ResultCallback | None = None,
        failed: ResultCallback | None = None,
        topic: object = "",
    ) -> None:
        """Queue `job`, then call `done(result)` or `failed(error)` on the UI thread.

        A later job with the same `topic` supersedes this one.
        """
        self.pending += 1
        self.drop(topic)
        future = self._executor.submit(job)
        if topic:
            self._futures_by_topic[topic] = future

        def deliver_result(completed_future: Future[Any]) -> None:
            self.pending -= 1
            if topic:
                if self._futures_by_topic.get(topic) is not completed_future:
                    return
                del self._futures_by_topic[topic]
            if (error := completed_future.exception()) is not None:
                if not _is_expected_error(error):
                    raise error
                (failed or self.failed)(error)
            elif done:
                done(completed_future.result())

        future.add_done_callback(
            lambda finished_future: Clock.schedule_once(
                lambda _elapsed_seconds: deliver_result(finished_future)
            )
        )

    def drop(self, topic: object) -> None:
        if future := self._futures_by_topic.pop(topic, None):
            future.cancel()

    def finish(self) -> None:
        """Block until all queued jobs have run. Call it before the app stops."""
        self._executor.submit(lambda: None).result()


worker = Worker()
