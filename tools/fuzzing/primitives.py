"""The plain types, and their elementwise operations as ir/ops.h has them."""

import re
from pathlib import Path
from typing import NamedTuple

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
WIDE_FLOATS = ["float32", "float64"]
FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", *WIDE_FLOATS]
TYPES = ["bool", *INTEGERS, *FLOATS]

_TYPES_BY_RULE = {
    "Any": TYPES,
    "Number": INTEGERS + FLOATS,
    "Floating": FLOATS,
    "Bits": ["bool", *INTEGERS],
    "Integer": INTEGERS,
    "Predicate": TYPES,
    "Select": TYPES,
}
# On floats, IEEE 754 leaves these no freedom. Every operation is exact on integers.
_EXACT = set(
    """copy neg abs ceil floor trunc round reciprocal sqrt signbit add sub mul div fmod remainder min max
    copysign nextafter eq ne lt le gt ge fma where""".split()
)


class Op(NamedTuple):
    name: str
    arity: int
    rule: str

    @property
    def types(self) -> list[str]:
        return _TYPES_BY_RULE[self.rule]

    def is_exact(self, dtype: str) -> bool:
        return dtype not in FLOATS or self.name in _EXACT


def _read_table() -> dict[str, Op]:
    header = (Path(__file__).parents[2] / "ir" / "ops.h").read_text(encoding="utf-8")
    rows = re.findall(r"ROW\(\w+, +(\w+), +(\d), +(\w+),", header)
    return {name: Op(name, int(arity), rule) for name, arity, rule in rows if rule in _TYPES_BY_RULE}


OPS = _read_table()
