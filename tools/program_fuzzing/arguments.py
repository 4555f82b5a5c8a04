"""Draws a function's arguments, parameters and buffers, and the ways in which they overlap."""

from dataclasses import dataclass, replace
from random import Random

from .programs import Line, Program
from .values import ROUNDED, Memory, Value


@dataclass(frozen=True)
class Family:
    """The shape of a base, and the views of it that may be arguments."""

    shape: str
    views: tuple[str, ...]  # all of one shape
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class Base:
    name: str
    family: Family
    dtype: str
    gradient: str  # "none", "leaf" or "computed"
    memory: Memory


ROW = Family("(m,)", ("{}", "{}[:]"), ("{}.expand(n, m)", "{}[:1]"))
FAMILIES = {
    Family("(n, m)", ("{}", "{}", "{}[:]"), ("{}[0]", "{}[:, :1]", "{}.t()")): 10,
    Family("(n + 1, m)", ("{}[1:]", "{}[:-1]"), ("{}[0]", "{}[-1]")): 3,
    Family("(n, 2 * m)", ("{}[:, :m]", "{}[:, m:]", "{}[:, ::2]", "{}[:, 1::2]")): 2,
    Family("(n * m + 1,)", ("{}[1:].view(n, m)", "{}[:-1].view(n, m)"), ("{}[0]",)): 1,
    Family("(m, n)", ("{}.t()",), ("{}[:, 0]",)): 2,
    Family("(2, n, m)", ("{}", "{}[:]"), ("{}[0]", "{}[1]")): 1,
    Family("(n, m, 2)", ("{}.permute(2, 0, 1)",), ("{}[..., 1]",)): 1,
    Family("()", ("{}",)): 1,
    ROW: 2,
}
FLOATS = ("torch.float32", "torch.float64", "torch.float16", "torch.bfloat16")
TYPES = (*FLOATS, "torch.int64", "torch.int32", "torch.bool")
COMPLEX = ("torch.complex64", "torch.complex128")
UNSIGNED = ("torch.uint8", "torch.uint16", "torch.uint32", "torch.uint64")
DIFFERENTIABLE = FLOATS + COMPLEX
# Aliases that autograd does not track. The last has a storage of its own, as `from_numpy` gives.
DISGUISES = (
    "{}.detach()",
    "{}.data",
    "torch.nn.Parameter({}.detach(), requires_grad=False)",
    "torch.from_dlpack({}.detach())",
)


class Arguments:
    """Adds to `program`, and lists in `values` what the function can name."""

    def __init__(self, random: Random, program: Program, types: list[str], has_gradients: bool) -> None:
        self.random, self.program, self.types, self.has_gradients = random, program, types, has_gradients
        self.values: list[Value] = []
        self._bases: list[Base] = []

    def add_state(self) -> None:
        number = len(self.program.state)
        name = f"model.s{number}"
        if self._bases and self.random.random() < 0.3:
            base = self.random.choice(self._bases)
            text = f"torch.nn.Buffer({base.name}.detach())"
        else:
            # Each call starts from what the one before has left.
            memory = Memory(ROUNDED if len(self.program.sizes) > 1 else 0)
            dtype = self.random.choice(self.types)
            is_parameter = dtype in DIFFERENTIABLE and self.random.random() < 0.4
            base = Base(name, ROW, dtype, "leaf" if is_parameter and self.has_gradients else "none", memory)
            self._bases.append(base)
            tensor = f"run.tensor({100 + number}, ({self.program.sizes[0][1]},), {dtype})"
            text = (
                f"torch.nn.Parameter({tensor}, requires_grad={self.has_gradients})"
                if is_parameter
                else f"torch.nn.Buffer({tensor})"
            )
        self.program = replace(self.program, state=(*self.program.state, Line(text, name)))
        self.values.append(Value(name, base.memory))

    def add_argument(self) -> None:
        random, calls = self.random, len(self.program.sizes)
        is_shared = bool(self._bases) and random.random() < (0.5 if calls > 1 else 0.25)
        base = random.choice(self._bases) if is_shared else self._add_base(self._draw_base())
        family = base.family
        view = random.choice(family.others if family.others and random.random() < 0.2 else family.views)
        disguise = random.choice(DISGUISES) if random.random() < (0.3 if is_shared else 0.05) else "{}"
        text = view.format(base.name)
        if is_shared and calls > 1 and random.random() < 0.8:
            # The other calls get a like tensor, so that none of Dynamo's guards tells them apart.
            is_shifted = view in family.views and random.random() < 0.25
            other = (
                random.choice(family.views).format(base.name)
                if is_shifted
                else view.format(self._add_base(base).name)
            )
            text = f"({text} if call == {random.choice([0, 1, 1, calls - 1])} else {other})"
        name = f"a{len(self.program.setup)}"
        self._add_line(Line(disguise.format(text), name))
        self.values.append(Value(name, base.memory, writable="expand" not in view))

    def _draw_base(self) -> Base:
        [family] = self.random.choices(list(FAMILIES), list(FAMILIES.values()))
        dtype, gradient = self.random.choice(self.types), "none"
        if self.has_gradients and dtype in DIFFERENTIABLE:
            [gradient] = self.random.choices(["computed", "leaf", "none"], [6, 2, 2])
        return Base("", family, dtype, gradient, Memory())

    def _add_base(self, like: Base) -> Base:
        number = len(self.program.setup)
        ending = {"none": ")", "leaf": ", requires_grad=True)", "computed": ", requires_grad=True) * 1"}
        base = replace(like, name=f"b{number}")
        text = f"run.tensor({number}, {base.family.shape}, {base.dtype}{ending[base.gradient]}"
        self._add_line(Line(text, base.name))
        self._bases.append(base)
        return base

    def _add_line(self, line: Line) -> None:
        self.program = replace(self.program, setup=(*self.program.setup, line))
