"""Input generation shared by all fuzz targets."""

import copy
import tempfile

TEMP_DIRECTORY = tempfile.TemporaryDirectory()
EDGE_NUMBERS = [0, -1, 1, 2, 7, 0.5, 1e-300, 1e9, 10**30, float("nan"), float("inf")]
EDGE_VALUES = [
    None,
    True,
    *EDGE_NUMBERS,
    "",
    "x",
    "up",
    "place",
    "<f8",
    [],
    [0],
    [1, 2],
    ["x"],
    {},
    {"x": 1},
]
FEATURE_KEYS = ["change", "safe", "values", "wraps", "step", "axes", "good", "range", "optional"]


class FuzzDataProvider:
    """Decode fuzzer bytes into choices, so that a small byte mutation changes few choices."""

    def __init__(self, data):
        self.data = data
        self.offset = 0

    def consume_int(self, upper_bound, byte_count=2):
        self.offset += byte_count
        return (
            int.from_bytes(self.data[self.offset - byte_count : self.offset], "little")
            % upper_bound
        )

    def pick_value(self, options):
        options = list(options)
        return options[self.consume_int(len(options))]

    def consume_text(self):
        byte_count = self.consume_int(24, 1)
        self.offset += byte_count
        return self.data[self.offset - byte_count : self.offset].decode(errors="ignore")

    def consume_value(self):
        return (
            self.consume_text()
            if self.consume_int(5, 1) == 4
            else copy.deepcopy(self.pick_value(EDGE_VALUES))
        )

    def mutate_document(self, document):
        """Replace, delete or copy one element of `document` in place, at any nesting depth."""
        while True:
            keys = list(document) if isinstance(document, dict) else range(len(document))
            if not keys:
                return
            key = self.pick_value(keys)
            if not isinstance(document[key], dict | list) or self.consume_int(6, 1) == 5:
                break
            document = document[key]
        match self.consume_int(6, 1):
            case 0:
                del document[key]
            case 1:
                document[key] = copy.deepcopy(document[self.pick_value(keys)])
            case 2 if isinstance(document, dict):
                document[self.pick_value([*FEATURE_KEYS, self.consume_text()])] = (
                    self.consume_value()
                )
            case _:
                document[key] = self.consume_value()

    def splice_bytes(self, content):
        """Return `content` with up to 7 bytes replaced by up to 11 fuzzer bytes."""
        start = self.consume_int(len(content) + 1)
        removed_count = self.consume_int(8, 1)
        inserted_count = self.consume_int(12, 1)
        self.offset += inserted_count
        return (
            content[:start]
            + self.data[self.offset - inserted_count : self.offset]
            + content[start + removed_count :]
        )
