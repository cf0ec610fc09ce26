"""Learner navigation: learner list, today's step and lesson modules."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pocketcare_kivy import worker

from ...i18n import _
from ...storage.device import DeviceStorage
from ...storage.learners import DuplicateNameError
from ...ui.formatting import join_details
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_button,
    make_card,
    make_heading,
    make_item,
    make_text,
)
from . import lessons
from .lessons import Lesson, Module
from .player import LessonPlayer, make_sample_disclaimer

if TYPE_CHECKING:
    from pocketcare import Model
    from pocketcare_kivy import Entry, PlanView


class _LearnerRecord(NamedTuple):
    name: str
    completed_ids: list[str]
    events: list[dict[str, Any]]
    saved_plan: str
    model: Model | None


class LearningFlow:
    def __init__(self, shell: Shell, device: DeviceStorage) -> None:
        self._shell = shell
        self._device = device
        self._player = LessonPlayer(shell)
        self._names: list[str] | None = None

    def open_learner_list(self) -> None:
        """Display the cached learner names immediately, then refresh them from the store."""

        def refresh_learner_names(learner_names: list[str]) -> None:
            if learner_names != self._names:
                self._names = learner_names
                self._show_learner_names()

        self._show_learner_names()
        self._shell.run_job(self._device.learners.list_learner_names, refresh_learner_names)

    def _show_learner_names(self) -> None:
        name_items = [
            make_item(name, partial(self._open_home_screen, name), icon="person")
            for name in self._names or ()
        ]
        hint = make_text(_("Nobody is learning on this phone yet.")) if self._names == [] else None
        add_button = make_button(
            _("Add a learner"),
            self._prompt_learner_name,
            "plain" if name_items else "primary",
            "plus",
        )
        self._shell.show_sheet("learn", _("Who is learning?"), [*name_items, hint, add_button])

    def _prompt_learner_name(self) -> None:
        def show_prompt(error_message: str = "") -> None:
            widget_specs = [make_text(_("Name")), self._name_entry, make_alert(error_message)]
            footer = [make_button(_("Add"), add_learner, "primary")]
            self._shell.show_sheet(
                "new learner", _("Add a learner"), widget_specs, footer, self.open_learner_list
            )

        def add_learner() -> None:
            self._shell.run_job(
                partial(self._device.learners.add_learner, self._name_entry.text),
                self._open_home_screen,
                on_error,
            )

        def on_error(error: Exception) -> None:
            if isinstance(error, DuplicateNameError):
                show_prompt(
                    _(
                        "{name} is already on this phone. If that is someone else, "
                        "add your family name or your village.",
                        name=error.name,
                    )
                )
            elif self._name_entry.text.strip():
                show_prompt(_("That is not saved: {why}", why=error))
            else:
                show_prompt(_("A name is needed."))

        self._name_entry.reset_text()
        show_prompt()

    def _open_home_screen(self, learner_name: str) -> None:
        self._shell.run_job(
            partial(self._read_learner_record, learner_name), self._show_home_screen
        )

    def _read_learner_record(self, learner_name: str) -> _LearnerRecord:
        learners = self._device.learners
        model = self._device.models.select_churn_model(lessons.kind_names())
        return _LearnerRecord(
            learner_name,
            learners.get_completed_lessons(learner_name),
            learners.get_events(learner_name),
            learners.load_plan(learner_name),
            model,
        )

    def _show_home_screen(self, learner_record: _LearnerRecord) -> None:
        def make_module_item(module: Module) -> WidgetSpec:
            completed_count = sum(
                lesson.id in learner_record.completed_ids for lesson in module.lessons
            )
            lesson_count = len(module.lessons)
            detail = _("{done} of {count} done", done=completed_count, count=lesson_count)
            icon = "tick" if completed_count == lesson_count else "book"
            return make_item(
                module.title, partial(self._show_module, learner_record, module), detail, icon
            )

        self._record = learner_record
        if learner_record.model and learner_record.events:
            today_specs = [self.plan_view]
            self.plan_view.kinds = lessons.kind_names()
            self.plan_view.show(
                learner_record.events, learner_record.model, kept=learner_record.saved_plan
            )
        else:
            today_specs = self._make_next_lesson_card(learner_record)
        widget_specs = [
            *today_specs,
            make_heading(_("Lessons")),
            *map(make_module_item, lessons.get_modules()),
            make_sample_disclaimer(),
        ]
        self._shell.show_sheet(
            "learner", learner_record.name, widget_specs, on_back=self.open_learner_list
        )

    def _make_next_lesson_card(self, record: _LearnerRecord) -> list[Any]:
        """Return a card for the first lesson that is not in `record.completed_ids`.

        It replaces the plan view if `record.model` is None or `record.events` is empty.
        """
        all_lessons = (lesson for module in lessons.get_modules() for lesson in module.lessons)
        lesson = next(
            (candidate for candidate in all_lessons if candidate.id not in record.completed_ids),
            None,
        )
        if lesson is None:
            return [make_text(_("You have finished every lesson."), bold=True, icon="tick")]
        start_button = make_button(
            _("Start"), partial(self._start_lesson, lesson), "primary", "play"
        )
        return [
            make_card(make_text(_("Today: {lesson}", lesson=lesson.title), bold=True), start_button)
        ]

    def _show_module(self, record: _LearnerRecord, module: Module) -> None:
        def reopen_module() -> None:
            self._shell.run_job(
                partial(self._read_learner_record, record.name),
                lambda updated_record: self._show_module(updated_record, module),
            )

        def make_lesson_item(lesson: Lesson) -> WidgetSpec:
            is_completed = lesson.id in record.completed_ids
            detail = join_details(
                lessons.kind_names()[lesson.kind], _("Done") if is_completed else ""
            )
            play_lesson = partial(self._play_lesson, record.name, lesson, reopen_module)
            return make_item(lesson.title, play_lesson, detail, "tick" if is_completed else "play")

        widget_specs = [*map(make_lesson_item, module.lessons), make_sample_disclaimer()]
        self._shell.show_sheet(
            "module",
            module.title,
            widget_specs,
            on_back=partial(self._open_home_screen, record.name),
        )

    def _start_lesson(self, lesson: Lesson) -> None:
        self._play_lesson(
            self._record.name, lesson, partial(self._open_home_screen, self._record.name)
        )

    def _play_lesson(self, learner_name: str, lesson: Lesson, on_back: Callback) -> None:
        complete_lesson = partial(
            self._device.learners.complete_lesson, learner_name, lesson.id, lesson.kind
        )
        self._player.play_lesson(lesson, lambda: worker.run(complete_lesson), on_back)

    @cached_property
    def _name_entry(self) -> Entry:
        from pocketcare_kivy import Entry

        return Entry()

    @cached_property
    def plan_view(self) -> PlanView:
        from pocketcare_kivy import PlanView

        def start_next_lesson(lesson_kind: str) -> None:
            self._start_lesson(lessons.select_next_lesson(lesson_kind, self._record.completed_ids))

        def save_plan(serialized_plan: str) -> None:
            worker.run(partial(self._device.learners.save_plan, self._record.name, serialized_plan))

        return PlanView(start=start_next_lesson, keep=save_plan)
