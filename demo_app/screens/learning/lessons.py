"""Sample lesson content, written for this project and not clinically reviewed."""

from typing import NamedTuple

from ...i18n import _


class Lesson(NamedTuple):
    """Content of one lesson. Completing it logs an event of type `kind`.

    For a quiz, `lines` holds the options, `correct_index` is the index of the correct one, and
    `explanation` justifies it.
    """

    id: str
    kind: str
    title: str
    lines: tuple[str, ...]
    question: str = ""
    correct_index: int = 0
    explanation: str = ""


class Module(NamedTuple):
    title: str
    lessons: tuple[Lesson, ...]


def kind_names() -> dict[str, str]:
    return {
        "video": _("Video"),
        "action_card": _("Action card"),
        "drug_list": _("Drug list"),
        "procedure": _("Procedure"),
        "quiz": _("Quiz"),
    }


def get_modules() -> list[Module]:
    return [_build_hand_hygiene_module(), _build_bleeding_module(), _build_newborn_module()]


def select_next_lesson(lesson_kind: str, completed_ids: list[str]) -> Lesson:
    """Return the first lesson of `lesson_kind` that is not in `completed_ids`.

    If all are completed, return the least recently completed one.
    """
    lessons = [
        lesson
        for module in get_modules()
        for lesson in module.lessons
        if lesson.kind == lesson_kind
    ]
    return min(
        lessons,
        key=lambda lesson: completed_ids.index(lesson.id) if lesson.id in completed_ids else -1,
    )


def _build_hand_hygiene_module() -> Module:
    washing_steps = (
        _("Wet your hands with clean running water, and cover them with soap."),
        _("Rub palm to palm, then the back of each hand, then between the fingers."),
        _("Rub each thumb, and your fingertips against the other palm."),
        _("Rinse, dry with a single-use towel, and close the tap with it."),
        _("The whole wash takes 40 to 60 seconds."),
    )
    hygiene_moments = (
        _("Before touching a patient."),
        _("Before a clean or sterile procedure."),
        _("After any contact with body fluids."),
        _("After touching a patient."),
        _("After touching the things around a patient."),
    )
    gloves_quiz = Lesson(
        "hands-quiz",
        "quiz",
        _("Gloves"),
        (_("Gloves are enough"), _("Only afterwards"), _("Before and after")),
        _("You wear gloves for an examination. When do you clean your hands?"),
        2,
        _("Gloves can have tiny holes, and hands get dirty as gloves come off."),
    )
    return Module(
        _("Clean hands"),
        (
            Lesson("hands-washing", "video", _("Washing with soap"), washing_steps),
            Lesson("hands-moments", "action_card", _("When to clean your hands"), hygiene_moments),
            gloves_quiz,
        ),
    )


def _build_bleeding_module() -> Module:
    prevention_steps = (
        _("After the birth, feel the abdomen to be sure that there is no other baby."),
        _("Within one minute, give 10 IU of oxytocin into the thigh muscle."),
        _("Check that the placenta is complete. Pull on the cord only if you are trained to."),
        _("Check the uterus, bleeding, pulse and blood pressure every 15 minutes for two hours."),
    )
    response_steps = (
        _("Call for help. Do not wait for 500 ml to be lost if she bleeds fast or feels faint."),
        _("Massage the uterus until it is firm, and empty her bladder."),
        _("Give oxytocin, tranexamic acid and fluids into a vein, as your protocol says."),
        _("Look for tears, and for placenta left behind."),
        _("If she still bleeds, compress the uterus with both hands and refer her at once."),
    )
    drugs = (
        _("Oxytocin: 10 IU into a muscle, or slowly into a vein. Store it at 2 to 8 °C."),
        _(
            "Misoprostol, if there is no oxytocin: 600 micrograms by mouth to prevent bleeding, "
            "or 800 under the tongue to treat it. Never give these doses before the last baby "
            "is born."
        ),
        _(
            "Tranexamic acid, to treat bleeding: 1 g into a vein over 10 minutes, "
            "within 3 hours of the birth."
        ),
    )
    atony_quiz = Lesson(
        "bleeding-quiz",
        "quiz",
        _("A soft uterus"),
        (
            _("Check again in 15 minutes"),
            _("Call for help and massage the uterus"),
            _("Let her rest"),
        ),
        _("The placenta is out. She bleeds heavily and her uterus is soft. What do you do first?"),
        1,
        _("A uterus that does not contract is the commonest cause, and every minute counts."),
    )
    return Module(
        _("Bleeding after birth"),
        (
            Lesson(
                "bleeding-prevention", "procedure", _("Preventing heavy bleeding"), prevention_steps
            ),
            Lesson("bleeding-response", "action_card", _("If she bleeds heavily"), response_steps),
            Lesson("bleeding-drugs", "drug_list", _("Drugs for bleeding"), drugs),
            atony_quiz,
        ),
    )


def _build_newborn_module() -> Module:
    first_hour_steps = (
        _("Dry the baby well at once, remove the wet cloth, and check the breathing."),
        _(
            "Gasping or not breathing? Call for help, and start bag and mask within the first minute."
        ),
        _("Lay a breathing baby skin to skin on the mother, and cover them both."),
        _("Wait one to three minutes before you clamp the cord."),
        _("Help the mother to breastfeed within the first hour."),
    )
    danger_signs = (
        _("Refer at once if the baby feeds poorly, has fits, or moves only when touched."),
        _("Refer at once for 60 or more breaths a minute, or severe chest indrawing."),
        _("Refer at once for a temperature of 37.5 °C or more, or below 35.5 °C."),
        _("Refer at once for yellow skin on the first day, or yellow palms and soles at any age."),
        _("Keep the baby warm, skin to skin, on the way."),
    )
    bath_quiz = Lesson(
        "newborn-quiz",
        "quiz",
        _("The first bath"),
        (_("After at least 24 hours"), _("Straight after the birth"), _("Before the first feed")),
        _("When should a healthy newborn first be bathed?"),
        0,
        _("An early bath chills the baby, and interrupts skin contact and feeding."),
    )
    return Module(
        _("The newborn"),
        (
            Lesson("newborn-first-hour", "video", _("The first hour"), first_hour_steps),
            Lesson("newborn-signs", "action_card", _("Danger signs in a newborn"), danger_signs),
            bath_quiz,
        ),
    )
