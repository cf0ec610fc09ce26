"""Platform abstraction layer. `demo_app.system.phone` is importable only on Android."""

from .desktop import Desktop
from .interface import Folder, Position, Problem, System, SystemCallError

__all__ = ["Desktop", "Folder", "Position", "Problem", "System", "SystemCallError"]
