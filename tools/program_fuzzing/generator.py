"""Draws the program of a seed. Each statement is tried in eager mode, on the CPU, before it is kept."""

from dataclasses import replace
from random import Random

import torch

from . import steps
from .arguments import COMPLEX, DIFFERENTIABLE, FLOATS, TYPES, UNSIGNED, Arguments
from .programs import Line, Program
from .runs import Run
from .steps import Step
from .values import EXACT_DOUBLINGS, ROUNDED, Memory, Value

SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 16, 33, 64)
CONSTANTS = (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2)
MOST_STATEMENTS = 9
ATTEMPTS = 40
# From here on, each odd seed has complex or unsigned types, and views of one type as another.
FIRST_ENCODED_SEED = 101


def program_for(seed: int) -> Program:
    random = Random(seed)
    program = Program(_draw_sizes(random), dynamic=random.random() < 0.04)
    has_gradients = random.random() < 0.7
    is_checkpointed = has_gradients and random.random() < 0.3
    types = [random.choice(FLOATS) if random.random() < 0.2 else "torch.float32"] * 2
    if random.random() < 0.35:
        types += random.sample(TYPES, 2)
    if seed >= FIRST_ENCODED_SEED and seed % 2 == 1:
        types += random.choices(random.choice([COMPLEX, UNSIGNED, COMPLEX + UNSIGNED]), k=3)

    arguments = Arguments(random, program, types, has_gradients)
    # A checkpoint would repeat the updates of state, up to a point that depends on what was saved.
    if not is_checkpointed and len({m for _, m in program.sizes}) == 1 and random.random() < 0.35:
        for _ in range(random.randint(1, 2)):
            arguments.add_state()
    for _ in range(random.randint(1, 3)):
        arguments.add_argument()

    writer = _Writer(random, arguments)
    writer.write_body()
    writer.choose_outputs()
    writer.write_changes()
    program = writer.program
    if is_checkpointed:
        # The sines save their operands, so the whole step is computed again.
        roots = tuple(Line(f"{root.text}.sin()") for root in program.roots)
        return replace(program, roots=roots, checkpointed=True)
    return program


def _draw_sizes(random: Random) -> tuple[tuple[int, int], ...]:
    n, m = random.choice(SIZES), random.choice(SIZES)
    first = (n, n if random.random() < 0.15 else m)
    [calls] = random.choices([1, 2, 3], [11, 7, 2])
    [changing] = random.choices(["", "n", "nm"], [6, 3, 1])
    later = [
        (
            random.choice(SIZES) if "n" in changing else n,
            random.choice(SIZES) if "m" in changing else first[1],
        )
        for _ in range(calls - 1)
    ]
    return (first, *later)


def _is_well_defined(step: Step, x: Value, y: Value, dtype: str) -> bool:
    """Tells a statement on which correct implementations agree but for rounding."""
    is_write = step.effect == "write"
    if step is steps.BITS:  # as a bool, a byte must be 0 or 1
        return dtype != "torch.bool" and x.dtype != torch.bool
    if is_write and x.memory.shows_bits and (step.doublings >= ROUNDED or not (y is x or y.is_exact)):
        return False
    target = str(x.dtype) if is_write else dtype if "{t}" in step.text else None
    if target in UNSIGNED:  # C++ leaves the conversion of a negative float undefined
        return y.is_whole
    return target is None or target in DIFFERENTIABLE or y.is_exact  # dropping a fraction is a jump


class _Trial(Run):
    """Keeps each call's tensors, and observes nothing."""

    def __init__(self) -> None:
        super().__init__("cpu")
        self.calls: list[dict[str, torch.Tensor]] = []

    def see(self, **tensors: torch.Tensor) -> None:
        self.calls.append(tensors)

    def observe_gradients(self) -> None:
        pass


class _Writer:
    def __init__(self, random: Random, arguments: Arguments) -> None:
        self.random, self.program, self.types = random, arguments.program, arguments.types
        self.inputs, self.values = arguments.values, list(arguments.values)
        self.has_gradients = arguments.has_gradients
        self.has_breaks = random.random() < 0.2
        self.calls_twice = random.random() < 0.08
        if self.calls_twice:
            for value in self.values:
                value.memory.doublings = ROUNDED
        if not self._try_body((), self.values):
            raise AssertionError(f"eager mode refuses the arguments of\n{self.program.script()}")

    def write_body(self) -> None:
        length = self.random.randint(2, MOST_STATEMENTS)
        for _ in range(ATTEMPTS):
            if len(self.program.body) < length:
                self._try_step(self._draw_step())

    def choose_outputs(self) -> None:
        """Returns most of what nothing reads, and now and then another value or an input."""
        read = {name for line in self.program.body if line.name for name in line.operands}
        names = [
            value.name
            for value in self.values
            if self.random.random() < (0.06 if value in self.inputs else 0.15 if value.name in read else 0.9)
        ] or [self.values[-1].name]
        if self.random.random() < 0.05:
            names.append(self.random.choice(names))
        outputs = tuple(Line(name, f"o{k}") for k, name in enumerate(names))
        roots = [line.name for line in outputs if self.random.random() < 0.85] or ["o0"]
        roots += [value.name for value in self.inputs if self.random.random() < 0.3]
        self.program = replace(self.program, outputs=outputs, roots=tuple(map(Line, roots)))

    def write_changes(self) -> None:
        writable = {value.name for value in self.values if value.writable}
        targets = [value.name for value in self.inputs if value.writable] * 2
        targets += [line.name for line in self.program.outputs if line.text in writable]
        texts = ["compiled(*arguments)"] if self.calls_twice else []
        if targets and self.random.random() < 0.45:
            for _ in range(self.random.randint(1, 3)):
                texts.append(self.random.choice(steps.CHANGES).format(x=self.random.choice(targets)))
        for text in texts:
            candidate = replace(self.program, changes=(*self.program.changes, Line(text)))
            if _Trial().execute(candidate.script()).error is None:
                self.program = candidate

    def _draw_step(self) -> Step:
        kinds = [
            (steps.VIEWS, 18),
            (steps.EXACT, 10),
            (steps.CASTS, 8 if len(set(self.types)) > 1 else 0),
            ([steps.BITS], 0 if set(self.types) <= set(TYPES) else 16),
            (steps.COMPLEX, 0 if set(self.types).isdisjoint(COMPLEX) else 30),
            (steps.JUMPING, 8),
            (steps.SMOOTH, 22),
            (steps.REDUCING, 7),
            (steps.WRITES, 36),
            ([steps.BREAK], 15 if self.has_breaks and self.program.body else 0),
            ([self._draw_checkpoint()], 4 if self.has_gradients else 0),
        ]
        [kind] = self.random.choices([kind for kind, _ in kinds], [weight for _, weight in kinds])
        return self.random.choice(kind)

    def _draw_checkpoint(self) -> Step:
        inner, outer = (self.random.choice(steps.SMOOTH).text for _ in range(2))
        body = outer.format(x=f"({inner.format(x='p', y='q', c=1)})", y="q", c=1)
        is_reentrant = self.random.random() < 0.2
        return Step(
            f"checkpoint(lambda p, q: {body}, {{x}}, {{y}}, use_reentrant={is_reentrant})", "new", ROUNDED
        )

    def _try_step(self, step: Step) -> None:
        random, is_write = self.random, step.effect == "write"
        usable = [value for value in self.values if value.is_exact or not step.jumps]
        targets = [value for value in usable if value.writable or not is_write]
        if not targets:
            return
        x = targets[-1] if random.random() < 0.4 else random.choice(targets)
        partners = [value for value in usable if value is not x and value.broadcasts_to(x)]
        y = random.choice(partners or [x]) if "{y}" in step.text else x
        types = (*TYPES[:-1], *UNSIGNED, *self.types) if step is steps.BITS else self.types
        dtype = random.choice([name for name in types if name != str(x.dtype)] or types)
        if not _is_well_defined(step, x, y, dtype):
            return
        text = step.text.format(
            x=x.name,
            # What eager mode gives for an operand that overlaps the target depends on its order of work.
            y=f"{y.name}.clone()" if is_write and y.memory is x.memory else y.name,
            d=random.randrange(len(x.shapes[0]) or 1),
            c=random.choice(CONSTANTS),
            s=x.dtype,
            t=dtype,
        )
        doublings = max(x.memory.doublings, y.memory.doublings) + step.doublings
        if step.jumps and x.dtype.is_complex:  # a length is rounded
            doublings = ROUNDED
        elif {str(x.dtype), str(y.dtype)} & set(UNSIGNED):  # these wrap to large numbers
            doublings += EXACT_DOUBLINGS
        name, made = f"v{len(self.program.body)}", []
        if step.effect == "new":
            made = [Value(name, Memory(doublings))]
        elif step.effect in ("view", "repeating view"):
            made = [Value(name, x.memory, x.writable and step.effect == "view")]
        line = Line(text, name if made else "")
        if not self._try_body((*self.program.body, line), self.values + made):
            return
        if step is steps.BITS:
            x.memory.doublings, x.memory.shows_bits = ROUNDED, True
        elif is_write:
            x.memory.doublings = doublings

    def _try_body(self, body: tuple[Line, ...], values: list[Value]) -> bool:
        """Keeps the body if every value has elements and a gradient can be taken through each."""
        outputs = tuple(Line(value.name, f"o{k}") for k, value in enumerate(values))
        roots = tuple(Line(line.name) for line in outputs)
        trial = _Trial()
        trial.execute(replace(self.program, body=body, outputs=outputs, roots=roots).script())
        if trial.error is not None or any(x.numel() == 0 for call in trial.calls for x in call.values()):
            return False
        for value, output in zip(values, outputs, strict=True):
            value.dtype = trial.calls[0][output.name].dtype
            value.shapes = tuple(call[output.name].shape for call in trial.calls)
        self.program, self.values = replace(self.program, body=body), values
        return True
