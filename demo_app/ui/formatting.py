"""Text formatting shared by several screens."""

from datetime import date, datetime

from ..i18n import _


def format_timestamp(iso_timestamp: str) -> str:
    timestamp = datetime.fromisoformat(iso_timestamp)
    if timestamp.date() == date.today():
        return _("Today, {time}", time=f"{timestamp:%H:%M}")
    return f"{timestamp:%Y-%m-%d, %H:%M}"


def join_details(*details: str) -> str:
    return " · ".join(detail for detail in details if detail)


def format_error(error: Exception) -> str:
    """Return the translated message for the code `error.problem`, or else `str(error)`."""
    messages = {
        "no_app": _("This device has no app for that."),
        "no_permission": _("The app is not allowed to use the GPS."),
        "no_gps": _("This device has no GPS."),
        "gps_off": _("The GPS is off. Turn it on in the phone's settings."),
        "no_fix": _("No position was found. Try again outdoors."),
        "unreadable": _("The card or folder cannot be read. Is it in place?"),
        "unwritable": _("The card or folder cannot be written to. Is it full, or locked?"),
    }
    return messages.get(getattr(error, "problem", ""), str(error))
