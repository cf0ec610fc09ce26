"""Plan view: a learner's step for today and completed steps. It never displays the risk."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any

from ..i18n import _, language_for
from ..widgets.buttons import Action
from ..widgets.layout import Card, Pool, Stack, set_children
from ..widgets.style import theme
from ..widgets.text import Alert, Heading, Note, Text
from ..worker_thread import worker

if TYPE_CHECKING:
    from pocketcare import Model, Progress


class PlanView(Stack):
    """Display a learner's plan.

    `kinds` are the activity kinds that `start` can open. `keep` receives the serialized plan, to be
    saved and passed to `show` as `kept`.
    """

    def __init__(
        self,
        model: Model | None = None,
        start: Callable[[str], object] | None = None,
        *,
        kinds: Collection[str] | None = None,
        keep: Callable[[str], object] | None = None,
        **widget_options: Any,
    ) -> None:
        super().__init__(**widget_options)
        self.model = model
        self.start = start
        self.kinds = kinds
        self.keep = keep
        self.progress: Progress | None = None
        self._today_label = Text(bold=True, font_size="18sp")
        self._notice_label = Note()
        self._card = Card(fill=theme.primary_tint, edge=theme.primary_tint)
        self._heading = Heading()
        self._summary_label = Note()
        self._error_label = Alert()
        self._button_pool = Pool(partial(Action, kind="primary", icon="play"))
        self._step_label_pool = Pool(Text)

    def show(
        self,
        events: Iterable[Mapping[str, Any]],
        model: Model | None = None,
        today: date | None = None,
        kept: str | None = None,
    ) -> None:
        self.model = model = model or self.model
        if model is None:
            raise TypeError("model is required: pass it to PlanView() or show()")
        kinds = self.kinds
        language = language_for(model)
        locked_kinds = [kind for kind in model.actions if kinds is not None and kind not in kinds]
        self.progress = None
        self._summary_label.text = _("Working...")
        set_children(self, [self._summary_label])
        worker.run(
            partial(
                model.progress,
                list(events),
                today or date.today(),
                kept,
                locked=locked_kinds,
                language=language,
            ),
            partial(self._show_progress, kept or "", self.keep),
            self._show_error,
            topic=self,
        )

    def _show_error(self, error: Exception) -> None:
        self._error_label.text = str(error)
        set_children(self, [self._error_label])

    def _show_progress(
        self, saved_plan: str, save_plan: Callable[[str], object] | None, progress: Progress
    ) -> None:
        """Display `progress`, and call `save_plan` if the plan differs from `saved_plan`.

        `save_plan` is captured in `show`, because `self.keep` may since have been set for another
        learner.
        """
        self.progress = progress
        self._today_label.text = progress.text
        self._notice_label.text = progress.notice
        self._card.show(
            [self._notice_label, self._today_label, *self._prepare_start_buttons(progress)]
        )
        step_labels = self._step_label_pool.take(len(progress.steps))
        for step_label, step in zip(step_labels, progress.steps, strict=True):
            step_label.text = step.text
            step_label.bold = step in progress.due
            step_label.icon, step_label.color = (
                ("done", theme.good) if step.done else ("ring", theme.ink)
            )
        self._heading.text = _("Your plan") if step_labels else ""
        self._summary_label.text = progress.summary
        set_children(self, [self._card, self._heading, self._summary_label, *step_labels])
        if save_plan and progress.kept != saved_plan:
            save_plan(progress.kept)

    def _prepare_start_buttons(self, progress: Progress) -> list[Action]:
        if self.start is None:
            return []
        labels = {step.kind: step.label for step in progress.due}
        titles = self.kinds if isinstance(self.kinds, Mapping) else labels
        buttons = self._button_pool.take(len(labels))
        for button, kind in zip(buttons, labels, strict=True):
            specific_label = _("Start: {step}", step=titles.get(kind, labels[kind]))
            button.text = _("Start") if len(labels) == 1 else specific_label
            button.action = partial(self.start, kind)
        return buttons
