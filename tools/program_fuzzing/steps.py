"""The statements from which a function is drawn.

In a text, `x` and `y` are tensors, `y` broadcasting to `x`. `d` is an axis of `x`, `c` a multiple of 1/2 up
to 2, `s` the type of `x`, and `t` another. A statement that eager mode refuses is drawn again.
"""

from dataclasses import dataclass
from typing import Literal

from .values import EXACT_DOUBLINGS, ROUNDED

Effect = Literal["view", "repeating view", "new", "write", "none"]


@dataclass(frozen=True)
class Step:
    text: str
    effect: Effect  # "view" includes what is a view only for some layouts
    doublings: int = 0  # of the largest operand
    jumps: bool = False  # in value or in gradient, so its operands must be exact


def _steps(effect: Effect, texts: str, doublings: int = 0, jumps: bool = False) -> list[Step]:
    return [Step(text.strip(), effect, doublings, jumps) for text in texts.split(";")]


_POSITIONS = "torch.arange({x}.size({d}), device={x}.device)"

VIEWS = _steps(
    "view",
    """{x}.transpose(0, -1); {x}.mT; {x}.movedim({d}, 0); {x}[1:]; {x}[:-1]; {x}[..., 1:]; {x}[..., ::2];
    {x}[0]; {x}[..., -1]; {x}[:]; {x}.narrow({d}, 0, 1); {x}.unsqueeze({d}); {x}.squeeze({d}); {x}.view(-1);
    {x}.reshape(-1); {x}.flatten(-2); {x}.unflatten({d}, (2, -1)); {x}.view_as({x}); {x}.diagonal();
    {x}.contiguous(); {x}.detach(); {x}.chunk(2, {d})[-1]; {x}.split(2, {d})[0]; {x}.unbind({d})[0];
    {x}.to({x}.dtype); {x}.as_strided((2,), (1,))""",
) + _steps("repeating view", "{x}.expand(2, *{x}.shape); {x}.unfold({d}, 2, 1)")

EXACT = (
    _steps(
        "new",
        """{x}.clone(); {x}.clone(memory_format=torch.contiguous_format); -{x}; {x} * 1; {x} + 0;
        {x}.flip({d}); {x}.roll(1, {d}); {x}.tril(); torch.cat([{x}, {y}], {d}); torch.stack([{x}, {y}]);
        torch.cat([{x}]); F.pad({x}, (1, 0)); torch.zeros_like({x}); torch.full_like({x}, {c})""",
    )
    + _steps("new", f"{{x}}.index_select({{d}}, {_POSITIONS} // 2)")
    + _steps("new", "{x} + {y}; {x} - {y}; {x} + {c}; {c} - {x}; {x} * 2", doublings=1)
)

CASTS = _steps("new", "{x}.to({t})")

# The cast does nothing, but in the float64 runs that set the tolerance.
BITS = Step("{x}.to({s}).view({t})", "view", jumps=True)

COMPLEX = (
    _steps(
        "view",
        "{x}.real; {x}.imag; {x}.conj(); torch.view_as_real({x}); torch.view_as_complex({x})",
    )
    + _steps("new", "torch.complex({x}, {y}); {x} * 1j; {x}.conj_physical(); {x}.resolve_conj()")
    + _steps("new", "{x} == {y}", jumps=True)
    + _steps("new", "torch.polar({x} * {x} + 1, {y}); {x}.exp(); {x} * {y}.conj()", ROUNDED)
    + _steps("new", "{x}.sgn(); {x}.angle(); {x}.sqrt()", ROUNDED, jumps=True)
)

JUMPING = _steps(
    "new",
    """{x}.relu(); {x}.abs(); {x}.clamp(-1, 1); torch.maximum({x}, {y}); {x} > {c}; {x} <= {y}; {x}.floor();
    torch.where({x} > 0, {x}, {y}); {x}.masked_fill({y} < 0, {c}); {x}.amax({d});
    {x}.min({d}, keepdim=True).values; {x}.sort(dim={d}, stable=True).values; {x}.sign()""",
    jumps=True,
) + _steps("new", "{x}.argmax({d})", EXACT_DOUBLINGS, jumps=True)

# These also make up the body of a checkpoint, so they keep the shape and take no axis but the last.
SMOOTH = _steps(
    "new",
    """{x}.sin(); {x}.cos(); {x}.tanh(); {x}.sigmoid(); F.gelu({x}); F.silu({x}); F.softplus({x});
    {x}.tanh().exp(); ({x} + {c}).sin(); ({x} * 0.3).cos(); {x} * {y}; {x} * {y}.sigmoid(); {x}.square();
    {x} / ({y} * {y} + 1); ({x} * {x} + 1).rsqrt(); ({x} * {x} + 1).log(); {x}.softmax(-1);
    {x}.log_softmax(-1); F.layer_norm({x}, {x}.shape[-1:], eps=0.5); ({x} + 1).mul_({y}).tanh_();
    torch.addcmul({x}, {x}, {y}, value=0.5); torch.lerp({x}, {y}, 0.25)""",
    ROUNDED,
)

REDUCING = _steps(
    "new",
    """{x}.sum({d}); {x}.sum(); {x}.mean({d}, keepdim=True); {x}.var({d}, correction=0); {x}.cumsum({d});
    {x}.logsumexp({d}); {x} - {x}.mean({d}, keepdim=True); {x} @ {y}.mT / 8; {x} / {x}.size({d})""",
    ROUNDED,
)

WRITES = (
    _steps(
        "write",
        """{x}.zero_(); {x}.fill_({c}); {x}.neg_(); {x}.copy_({y}); {x}[0] = {c}; {x}[..., -1] = {c};
        {x}[1:] = {y}[:-1]; {x}.tril_(); {x}.t_(); {x}.unsqueeze_(0)""",
    )
    + _steps("write", f"{{x}}.index_copy_({{d}}, {_POSITIONS}.flip(0), {{y}})")
    + _steps(
        "write",
        """{x} += 1; {x} += {c}; {x} *= 2; {x} += {y}; {x}.add_({y}); {x}.sub_({y}); {x}[1:] += 1;
        {x}[..., ::2].mul_(2); {x}.detach().add_(1); torch.add({y}, 1, out={x});
        torch._foreach_add_([{x}], 1); with torch.no_grad():\n    {x}.add_({y})""",
        doublings=1,
    )
    + _steps(
        "write",
        """{x}.mul_({y}); {x}.div_(3); {x}.sigmoid_(); {x}.tanh_(); {x}.sin_(); {x}.lerp_({y}, 0.25);
        {x}.add_({y}, alpha=3); {x}.addcmul_({y}, {y}); F.silu({x}, inplace=True); {x}.cumsum_({d})""",
        ROUNDED,
    )
    + _steps("write", f"{{x}}.index_add_({{d}}, {_POSITIONS} // 2, {{y}})", ROUNDED)
    + _steps(
        "write",
        "{x}.relu_(); {x}.clamp_(-1, 1); {x}.masked_fill_({y} > 0, {c}); {x}[{y} > 0] = {c}",
        jumps=True,
    )
)

BREAK = Step("torch._dynamo.graph_break()", "none")

# What a caller does to an argument, an output or a buffer between the passes.
CHANGES = ("{x}.add_(1)", "{x}.mul_(-2)", "{x}.detach().zero_()", "{x}.detach().add_(1)", "{x}.data.add_(1)")
