"""Vector icons, defined as strokes on a 24 x 24 grid with the y axis pointing up."""

from kivy.graphics import InstructionGroup, Line, PopMatrix, PushMatrix, Scale, Translate

_RING = (12, 12, 10)
_GRID_SIZE = 24

# A stroke is a circle (x, y, radius), an arc (x, y, radius, start angle, end angle) with angles
# clockwise from the top, or else a polyline.
ICONS: dict[str, tuple[tuple[float, ...], ...]] = {
    "back": ((15, 19, 8, 12, 15, 5),),
    "next": ((9, 19, 16, 12, 9, 5),),
    "down": ((5, 15, 12, 8, 19, 15),),
    "up": ((5, 9, 12, 16, 19, 9),),
    "tick": ((4, 12, 9.5, 6.5, 20, 18),),
    "cross": ((6, 6, 18, 18), (6, 18, 18, 6)),
    "plus": ((12, 5, 12, 19), (5, 12, 19, 12)),
    "minus": ((5, 12, 19, 12),),
    "ring": (_RING,),
    "done": (_RING, (7, 12, 10.5, 8.5, 17, 15.5)),
    "search": ((10, 14, 6.5), (15, 9, 21, 3)),
    "warning": ((12, 22, 1.5, 3, 22.5, 3, 12, 22), (12, 15, 12, 10.5), (12, 6.8, 12, 6.6)),
    "danger": (
        (8, 22, 16, 22, 22, 16, 22, 8, 16, 2, 8, 2, 2, 8, 2, 16, 8, 22),
        (12, 17.5, 12, 11),
        (12, 7, 12, 6.8),
    ),
    "question": (_RING, (12, 14.5, 3, -80, 180), (12, 11.5, 12, 10.3), (12, 6.8, 12, 6.6)),
    "info": (_RING, (12, 7, 12, 12.5), (12, 16.6, 12, 16.8)),
    "person": ((12, 16.5, 4.5), (12, 1.5, 8, -80, 80)),
    "people": ((9, 16, 4), (9, 2, 7, -80, 80), (16, 16, 4, 10, 170), (16, 2, 7, 20, 80)),
    "book": ((12, 18, 2, 20, 2, 6, 12, 4, 22, 6, 22, 20, 12, 18, 12, 4),),
    "lock": ((5, 3, 19, 3, 19, 13, 5, 13, 5, 3), (12, 16, 4.5, -125, 125), (12, 7, 12, 9)),
    "globe": (_RING, (2, 12, 22, 12), (22, 12, 14, 226, 314), (2, 12, 14, 46, 134)),
    "place": ((12, 14.5, 7.5, -125, 125), (5.9, 10.2, 12, 2, 18.1, 10.2), (12, 14.5, 2.5)),
    "play": ((7, 4, 20, 12, 7, 20, 7, 4),),
    "edit": ((3, 3, 4, 8, 17, 21, 21, 17, 8, 4, 3, 3),),
    "trash": ((3, 18, 21, 18), (6, 18, 7, 3, 17, 3, 18, 18), (9, 18, 9, 21, 15, 21, 15, 18)),
    "swap": ((3, 16, 20, 16), (16, 20, 20, 16, 16, 12), (21, 8, 4, 8), (8, 12, 4, 8, 8, 4)),
    "phone": ((6, 2, 18, 2, 18, 22, 6, 22, 6, 2), (11, 6, 13, 6)),
    "clipboard": (
        (8, 20, 4, 20, 4, 2, 20, 2, 20, 20, 16, 20),
        (8, 22, 16, 22, 16, 18, 8, 18, 8, 22),
        (8, 12.5, 16, 12.5),
        (8, 7.5, 14, 7.5),
    ),
}


class Glyph:
    """Canvas instructions that draw one icon in the canvas's current color."""

    def __init__(self) -> None:
        self.instructions = InstructionGroup()
        self._name = ""
        self._translation = Translate()
        self._scale = Scale()

    def draw_icon(self, icon_name: str, x: float, y: float, icon_size: float) -> None:
        self._translation.xy = (x, y)
        self._scale.xyz = (icon_size / _GRID_SIZE, icon_size / _GRID_SIZE, 1)
        if icon_name == self._name:
            return
        self._name = icon_name
        self.instructions.clear()
        if icon_name:
            strokes = map(_create_stroke, ICONS[icon_name])
            for instruction in (
                PushMatrix(),
                self._translation,
                self._scale,
                *strokes,
                PopMatrix(),
            ):
                self.instructions.add(instruction)


def _create_stroke(stroke_geometry: tuple[float, ...]) -> Line:
    # Kivy does not scale a line of width 1: it is always one pixel wide.
    line_options = {"width": 1.15, "cap_precision": 4, "joint_precision": 3}
    if len(stroke_geometry) == 3:
        return Line(circle=(*stroke_geometry, 0, 360, 24), **line_options)
    return (
        Line(circle=(*stroke_geometry, 16), **line_options)
        if len(stroke_geometry) == 5
        else Line(points=stroke_geometry, **line_options)
    )
