"""Random functions of NumPy, CuPy, PyTorch or JAX arrays, as source text.

Inputs are small multiples of a quarter, so most arithmetic is exact. Only exact values reach a comparison, a
cast or a write, where a last bit could change the answer.
"""

import importlib
import random
import re
import types
import warnings
from dataclasses import dataclass

import numpy as np

from .comparison import on_host

# In a template, `a` and `b` are variables, `s` is a float argument, `o` is an object with an array `o.w` and
# a float `o.rate`, `d` is a dict, and `G` is a global array. K is a small int, F a float, X an axis, and T
# a type. Each kind has the templates that every library takes, and those of each library by its name.
EXACT = {
    "all": """a + b; a - b; a * b; -a; abs(a); a + K; K - a; a * F; a * s; s - a; a + o.rate; a * o.w
        a + G; a / 2; a * (s + 1); a ** 2; a.sum(); a.sum(X); a.T; a[K]; a[-1]; a[1:]; a[::2]; a[..., :2]
        a[None]; a[..., None]; a[K, K]; a[:, K]; a.reshape(-1); a.reshape(2, -1); a.swapaxes(0, -1)
        a.flatten(); a.ravel(); a.squeeze(); a.cumsum(X); a * a.shape[0]; a + len(b); a[i]; a[..., i]
        a[i, i]; a[K, ..., i]; xp.stack([a, b]); xp.concatenate([a, b]); xp.roll(a, K, X)
        xp.zeros_like(a); xp.full_like(a, K); xp.tile(a, (2,)); a.real; xp.broadcast_to(a, (2, *a.shape))
        xp.moveaxis(a, 0, -1); xp.diff(a); xp.tril(a); a.diagonal(); a @ b
        xp.einsum("...i,...i->...", a, b); xp.outer(a, b); a.conj(); a + d["x"]; a * (2 if s > 0 else 3)""",
    "numpy": """a.copy(); a[::-1]; np.asarray(a); np.array([a, b]); np.pad(a, 1); np.pad(a, 1, "edge")
        np.flip(a); a + np.arange(a.shape[-1]); a * np.float32(2); a + np.int64(K); a * 1j; a.imag
        np.add.reduce(a, X); a[[0, 1]]; np.hstack([a, b]); np.repeat(a, 2, X); np.ones(a.shape, T)
        np.dot(a, b); np.trace(a); np.lib.stride_tricks.sliding_window_view(a, 2, X); np.expand_dims(a, 0)
        a.reshape(-1, order="F"); np.ascontiguousarray(a); np.take(a, i); np.nansum(a, X)
        np.atleast_2d(a); np.add.reduceat(a, [0, 1])""",
    "torch": """a.clone(); a.flip(0); a.contiguous(); a.unsqueeze(X); a.sum(dim=X, keepdim=True)
        a.view(-1); a.repeat_interleave(2, X); xp.nn.functional.pad(a, (1, 1)); a.add(b, alpha=2)
        a.add(b, alpha=s); a.detach(); a.unfold(X, 2, 1); a.expand(2, *a.shape)
        a + xp.arange(a.size(-1), device=a.device); a.chunk(2)[0]""",
    "jax": """a[::-1]; xp.pad(a, 1); xp.pad(a, 1, "edge"); xp.flip(a); a + xp.arange(a.shape[-1])
        a * np.float32(2); a.at[K].set(F); a.at[i].add(1); xp.repeat(a, 2, X); xp.take(a, i * 3); a[i * 3]
        a[i[0]]; xp.ones(a.shape, T); jax.lax.stop_gradient(a); xp.split(a, 2)[1]
        a + np.arange(a.shape[-1]); a * 1j""",
}
STEPPED = {
    "all": """a > b; a <= K; a == b; a != 0; a < s; xp.where(a > 0, a, b); xp.where(a > b, F, a)
        xp.where(a > 0, s, a); xp.maximum(a, b); a.max(); a.min(); a.argmax(); a.argmin(X); a.clip(-1, 2)
        a.clip(0, s); a % 3; a // 2; a % b; xp.floor(a); xp.round(a); xp.sign(a); (a > 0).sum()
        (a > 0).any(X); (a > 0) & (b < 1); ~a; a & b; a ^ 3; a << 1; a >> 1; xp.amax(a, X)
        xp.logical_or(a, b); xp.isfinite(a); a.prod(X)""",
    "numpy": """a.astype(T); a.max(X); a[a > 0].sum(); np.maximum.accumulate(a, X)
        np.select([a < 0, a > 1], [b, K], F); np.sort(a); np.count_nonzero(a); np.where(a > 0, 1, 2)
        np.searchsorted(np.arange(4), a); a < 300; np.fmod(a, 2); np.bincount(abs(i)); np.isclose(a, b)
        np.nanmax(a, X); np.median(a)""",
    "torch": """a.to(T); a.max(X)[0]; a.min(X)[1]; a.sort()[0]; a.masked_fill(a > 0, K); a.clamp(min=s)
        a.relu(); a.cummax(X)[0]; a.fmod(2); a.float()""",
    "jax": """a.astype(T); a.max(X); xp.sort(a); jax.nn.relu(a); xp.where(a > 0, 1, 2); jax.lax.cummax(a)
        a // b; xp.fmod(a, 2); jax.nn.one_hot(a, 3); xp.take_along_axis(a, a.argsort(), -1)""",
}
ROUNDED = {
    "all": """xp.tanh(a); xp.exp(-abs(a)); xp.sqrt(abs(a) + 1); a / 3; a / (abs(b) + 1); a * 0.1; a.mean()
        a.mean(X); a.var(X); a.std(); xp.sin(a); xp.log1p(abs(a)); a / (s * s + 1); a - a.mean(0)
        (abs(a) + 1) ** s; xp.hypot(a, b); fw.softmax(a); fw.rsqrt(abs(a) + 1); fw.var(a, axis=X)""",
    "numpy": """np.linalg.norm(a); np.nanmean(a, X); a.var(ddof=1); np.gradient(a, axis=X); a * np.exp(s)
        np.average(a); np.interp(a, [-1, 0, 2], [1, 3, 0]); np.sinc(a); np.trapezoid(a)
        np.linspace(0, s, 3); np.polyval([1, F], a)""",
    "torch": "a.softmax(X); a.norm(); xp.nn.functional.gelu(a); a.sigmoid(); a.logsumexp(X); a.lerp(b, s)",
    "jax": "jax.nn.softmax(a); jax.nn.gelu(a); jax.nn.logsumexp(a); xp.linalg.norm(a); jax.nn.softplus(a)",
}
WRITES = {
    "all": """a += b; a -= K; a *= 2; a += s; d["x"] = a; d["new"] = a + 1; o.w = a; o.rate += s""",
    "numpy": """a[K] = F; a[1:] = a[:-1]; a[...] = b; a[K] += b; a[a > 0] = K; a[a < 0] *= 2; a[i] = K
        a[:, K] = s; a[0], a[1] = a[1], a[0]; np.add(a, b, out=a); np.add.at(a, i, 1)
        a[a > 0] = -a[a > 0]; a.fill(K); a.sort(); np.copyto(a, b, where=b > 0); a[::2] -= 1; o.w += 1
        G[0] += 1""",
    "torch": """a[K] = F; a[1:] = a[:-1].clone(); a[K] += 1; a[a > 0] = K; a[i] = K; a[:, K] = s
        a.zero_(); a.mul_(s); a[0], a[1] = a[1], a[0]; a.clamp_(max=1); a[::2] -= 1; o.w += 1; G[0] += 1""",
    "jax": "",
}
SHAPES = [(4,), (3, 4), (3, 4), (4, 4), (3, 1), (2, 3, 4), ()]
DTYPES = {
    "numpy": "float64 float64 float32 float32 int64 int32 uint8 int8 uint16 bool complex128 float16".split(),
    "torch": "float64 float32 float32 float32 int64 int32 uint8 bool float16".split(),
    "jax": "float32 float32 float32 int32 int32 uint8 bool float16".split(),
}
HEADER = "def function(x, y, z, i, s, o, d):"
_LARGEST = 500


def _templates(kind: dict[str, str], library: str) -> list[str]:
    return [text.strip() for text in re.split("[;\n]", f"{kind['all']}\n{kind[library]}") if text.strip()]


@dataclass
class Program:
    """A function with its inputs. `library` is "numpy", "cupy", "torch" or "jax"."""

    library: str
    device: str
    layouts: list[
        tuple[tuple[int, ...], str, bool]
    ]  # of x, y and z: shape, type, and whether it is transposed
    lines: list[str]
    scale: float = 1.0  # the largest magnitude on the way
    is_narrow: bool = False  # some value on the way has 16 bits

    @property
    def source(self) -> str:
        return "\n    ".join([HEADER, *self.lines])

    def array(self, values: np.ndarray):
        xp = self.globals()["xp"]
        return xp.tensor(values, device=self.device) if self.library == "torch" else xp.array(values)

    def arguments(self, call: int) -> tuple:
        """Each call has other values. The second also has other floats, and the third other sizes."""
        draw = np.random.default_rng(call)

        def array(shape, dtype, is_transposed=False):
            shape = tuple(5 if size == 3 and call == 2 else size for size in shape)
            values = np.asarray(
                draw.integers(0 if dtype[0] in "ub" else -8, 9, shape[::-1] if is_transposed else shape)
            )
            made = self.array(
                np.asarray(
                    values / 4 if dtype[0] in "fc" else values % 2 if dtype == "bool" else values, dtype
                )
            )
            return made.T if is_transposed and len(shape) == 2 else made

        state = types.SimpleNamespace(w=array((4,), "float32"), rate=0.5 + call)
        index = self.array(np.array([1, 0, -1 - call % 2], "int32" if self.library == "jax" else "int64"))
        return (
            *(array(*each) for each in self.layouts),
            index,
            [1.5, -0.25, 2.0][call],
            state,
            {"x": array((4,), "float32")},
        )

    def globals(self) -> dict:
        xp = importlib.import_module("jax.numpy" if self.library == "jax" else self.library)
        found = {
            "xp": xp,
            "np": xp if self.library == "cupy" else np,
            "fw": importlib.import_module("fusewright"),
        }
        return found | ({"jax": importlib.import_module("jax")} if self.library == "jax" else {})

    def function(self):
        """Gives the function, with globals of its own."""
        variables = self.globals() | {"__name__": "fuzzed", "G": self.array(np.arange(4, dtype="float32"))}
        exec(self.source, variables)
        return variables["function"]


def _fill(template: str, draw: random.Random, names: list[str], dialect: str) -> tuple[str, list[str]]:
    chosen = {"a": draw.choice(names[-3:] + names), "b": draw.choice(names)}
    dtype = draw.choice(DTYPES[dialect])
    fillers = {
        "K": lambda: str(draw.randrange(3)),
        "F": lambda: str(draw.choice([0.5, -1.25, 2.0])),
        "X": lambda: str(draw.choice([0, -1])),
        "T": lambda: f"xp.{dtype}" if dialect == "torch" else repr(dtype),
    }
    used = [chosen[name] for name in chosen if re.search(rf"(?<![\w.\"]){name}\b", template)]
    text = re.sub(r"(?<![\w.\"])[abKFXT]\b", lambda m: chosen.get(m[0]) or fillers[m[0]](), template)
    return text, used


def _try(program: Program, line: str) -> dict[str, np.ndarray] | None:
    """Runs the program with one more line. Gives its variables, unless the line fails or is ill defined."""
    trial = Program(
        program.library, program.device, program.layouts, [*program.lines, line, "return locals()"]
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            found = trial.function()(*trial.arguments(0))
    except Exception:
        return None
    values = {name: on_host(x) for name, x in found.items() if name[0] in "xyzv" and hasattr(x, "dtype")}
    is_tame = all(
        x.size <= 400 and np.abs(x.astype(complex)).max(initial=0) <= _LARGEST for x in values.values()
    )
    return values if is_tame and len(values) == sum(name[0] in "xyzv" for name in found) else None


def program_for(seed: int, library: str, device: str = "cpu") -> Program:
    draw, dialect = random.Random(seed), "numpy" if library == "cupy" else library
    layouts = [(draw.choice(SHAPES), draw.choice(DTYPES[dialect]), draw.random() < 0.2) for _ in range(3)]
    program = Program(library, device, layouts, [])
    names, exact, wanted = ["x", "y", "z"], ["x", "y", "z"], draw.randint(2, 7)
    for _ in range(40):
        kind = draw.choices([EXACT, STEPPED, ROUNDED, WRITES], [4, 2, 2, 2])[0]
        text, used = _fill(
            draw.choice(_templates(kind, dialect)),
            draw,
            names if kind in (EXACT, ROUNDED) else exact,
            dialect,
        )
        name = f"v{len(names)}"
        line = text if kind is WRITES else f"{name} = {text}"
        # C leaves open what a negative float becomes as an unsigned integer.
        if (values := _try(program, line)) is None or (
            re.search(r"(astype|to)\(.*uint", line) and values[used[0]].dtype.kind in "fc"
        ):
            continue
        if kind is WRITES and "[" in line and used and values[used[0]].dtype.kind == "u":
            continue
        program.lines.append(line)
        program.scale = max(
            program.scale, *(np.abs(x.astype(complex)).max(initial=0) for x in values.values())
        )
        program.is_narrow |= any(x.dtype == np.float16 for x in values.values())
        if kind is not WRITES:
            names.append(name)
            is_short = values[name].dtype != np.float16 and np.all(
                values[name].real.astype(float) * 64 % 1 == 0
            )
            exact += [name] * bool(kind is not ROUNDED and set(used) <= set(exact) and is_short)
        if len(program.lines) == wanted:
            break
    program.lines.append(
        f"return {', '.join(draw.sample(names[3:], min(len(names) - 3, 2)) + names[-1:])}, G"
    )
    return program
