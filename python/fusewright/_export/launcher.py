"""The parts of the exported files that depend on the plan. The templates beside this file hold the rest."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from .._arrays.base import DTYPES, element_range
from .._core import Kernel
from .._report.outline import Argument, Buffer, Outline

RESERVED = frozenset(
    """main example workspace stream alignas alignof and and_eq asm auto bitand bitor bool break case catch
    char char8_t char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename union unsigned using virtual void volatile wchar_t while xor xor_eq""".split()
)
# What the templates use in the scope of a parameter, and the macros of a C library that look like a name.
_OWN_NAMES = frozenset(
    """argc argv assert bits_of check errno error fits folder launch linux read save slots std stderr
    stdin stdout unix upload""".split()
)
_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h", "float8": "cuda_fp8.h"}


class Parameter(NamedTuple):
    """A buffer, or a number, that the caller supplies."""

    name: str
    buffer: Buffer
    file: str  # in which the example has its values: inputK or outputK

    @property
    def is_input(self) -> bool:
        """Whether the caller supplies its values too."""
        return self.file.startswith("input")

    @property
    def element(self) -> str:
        """The C++ type of an element."""
        return DTYPES[self.buffer.dtype].cuda_name

    @property
    def type(self) -> str:
        """Its own C++ type."""
        const = "" if self.buffer.writable else "const "
        return self.element if self.buffer.by_value else f"{const}{self.element}*"

    @property
    def elements(self) -> range:
        """The offsets that it reaches."""
        return element_range(self.buffer.sizes, self.buffer.strides)


class Interface:
    """The caller supplies the inputs and the memory of the outputs. All else shares one workspace."""

    def __init__(self, outline: Outline, name: str) -> None:
        self.outline = outline
        self.name = name
        # By the number of their buffer.
        self.parameters: dict[int, Parameter] = {}
        self.constants: dict[int, int] = {}  # the bits of each number that the function itself supplies
        for k, buffer in enumerate(outline.buffers[: len(outline.inputs)]):
            given = outline.input_name(k) or ""
            if not given.startswith("="):
                self.parameters[k] = Parameter(self._name_for(k), buffer, f"input{k}")
            elif buffer.by_value:
                code, parse = ("d", float) if buffer.dtype == "float64" else ("q", int)
                (self.constants[k],) = struct.unpack("Q", struct.pack(code, parse(given[1:])))
            else:
                raise ValueError(
                    "a constant array cannot be exported: pass it to the function as an argument"
                )
        for k, output in enumerate(outline.outputs):
            self.parameters.setdefault(
                output.buffer, Parameter(f"output{k}", outline.buffers[output.buffer], f"output{k}")
            )

    def _name_for(self, position: int) -> str:
        """Gives the user's name for an input, unless C++ or the exported files cannot have it."""
        name = "_".join(re.findall(r"[A-Za-z0-9]+", self.outline.input_name(position) or ""))
        taken = (
            RESERVED | _OWN_NAMES | {self.name, *(parameter.name for parameter in self.parameters.values())}
        )
        is_free = re.fullmatch(r"[a-z]\w*|[A-Z]", name) and not re.match(
            rf"(in|out)put\d|cuda|{self.name}_", name
        )
        return name if is_free and name not in taken and not name.endswith("_t") else f"input{position}"


def kernel_file(kernel: Kernel, number: int, name: str) -> str:
    """Gives a kernel under a name of its own, since several may share one."""
    own_name = f"{name}_{number}_{kernel.name}"
    source = re.sub(rf"\b{kernel.name}(?=\()", own_name, kernel.source)
    return (
        f"namespace {name}_{number} {{\n\n{source.strip()}\n\n}}  // namespace {name}_{number}\n\n"
        f"const void* {name}_kernel_{number}() {{ return (const void*){name}_{number}::{own_name}; }}\n"
    )


def _layout_text(dtype: str, sizes: list[int], strides: list[int]) -> str:
    return f"{dtype}{sizes}, strides {strides}" if sizes else f"one {dtype}"


def _parameter_text(parameter: Parameter) -> str:
    buffer = parameter.buffer
    if buffer.by_value:
        return _layout_text(buffer.dtype, [], [])
    overwritten = "; is overwritten" if parameter.is_input and buffer.writable else ""
    layout = _layout_text(buffer.dtype, buffer.sizes, buffer.strides)
    return f"{layout}, aligned to {buffer.alignment}{overwritten}"


def header_fields(interface: Interface) -> dict[str, str]:
    """Gives the launcher's declaration, and its description."""
    parameters = interface.parameters.values()
    described = {parameter.name: _parameter_text(parameter) for parameter in parameters}
    declared = [f"{parameter.type} {parameter.name}" for parameter in parameters] + ["void* workspace"]
    described["workspace"] = f"{interface.name}_workspace_bytes of scratch memory, aligned to 16"
    for k, output in enumerate(interface.outline.outputs):
        owner = interface.parameters[output.buffer]
        if not output.whole or owner.name != f"output{k}":
            layout = _layout_text(owner.buffer.dtype, output.sizes, output.strides)
            described[f"Result {k}"] = f"is a view at {owner.name} + {output.offset}: {layout}"
    dtypes = {parameter.buffer.dtype.partition("_")[0] for parameter in parameters}
    return {
        "includes": "".join(
            f"#include <{header}>\n" for dtype, header in _HEADERS.items() if dtype in dtypes
        ),
        "description": "\n".join(f"//   {name:<10} {text}" for name, text in described.items()),
        "parameters": ",\n    ".join(declared),
        "workspace_bytes": str(interface.outline.workspace_bytes),
    }


def _slot(argument: Argument, interface: Interface) -> str:
    """Gives the C++ expression of a kernel's parameter."""
    if argument.kind == "bits":
        return f"{argument.bits}ULL"
    if argument.buffer in interface.constants:
        return f"{interface.constants[argument.buffer]}ULL"
    if (start := interface.outline.buffers[argument.buffer].workspace_offset) is not None:
        return f"bits_of(workspace) + {start + argument.byte_offset}"
    offset = argument.byte_offset
    shift = f" {'-' if offset < 0 else '+'} {abs(offset)}" if offset else ""
    return f"bits_of({interface.parameters[argument.buffer].name}){shift}"


def body_fields(interface: Interface, kernels: Sequence[Kernel]) -> dict[str, str]:
    """Gives the launcher's statements."""
    name = interface.name
    pointers = {
        p.name: p.buffer.alignment
        for p in interface.parameters.values()
        if not p.buffer.by_value and p.elements
    }
    pointers |= {"workspace": 16} if interface.outline.workspace_bytes else {}
    lines = [
        f"  if (!fits({pointer}, {alignment})) return cudaErrorInvalidValue;"
        for pointer, alignment in pointers.items()
    ]
    launches = [launch for step in interface.outline.steps for launch in step.launches]
    for number, (launch, kernel) in enumerate(zip(launches, kernels, strict=True)):
        slots = [_slot(argument, interface) for argument in launch.arguments]
        shape = f"{kernel.blocks}, {kernel.threads}, {kernel.cluster}, {str(launch.is_dependent).lower()}"
        lines += [
            f"  {{  // {kernel.tile}",
            "    uint64_t slots[] = {",
            *(f"        {', '.join(slots[k : k + 4])}," for k in range(0, len(slots), 4)),
            "    };",
            f"    const cudaError_t error = launch({name}_kernel_{number}(), {{{shape}}}, slots, stream);",
            "    if (error != cudaSuccess) return error;",
            "  }",
        ]
    return {
        "kernels": "".join(f"const void* {name}_kernel_{number}();\n" for number in range(len(kernels))),
        "statements": "\n".join(lines),
    }


def example_fields(interface: Interface) -> dict[str, str]:
    """Gives the statements of a program that calls the launcher."""
    loads, saves = [], []
    for parameter in interface.parameters.values():
        name, element, elements = parameter.name, parameter.element, parameter.elements
        source = f'folder, "{parameter.file}"' if parameter.is_input else "nullptr, nullptr"
        if parameter.buffer.by_value:
            value = f"*reinterpret_cast<{element}*>(read({source}, sizeof({element})).data())"
            loads.append(f"  const {element} {name} = {value};")
            continue
        # Element 0 must be aligned, though with negative strides it is not the first in memory.
        size, before = len(elements) * parameter.buffer.width, -elements.start * parameter.buffer.width
        loads.append(
            f"  auto* const {name} = static_cast<{element}*>(upload(read({source}, {size}), {before}));"
        )
        if parameter.buffer.writable:
            saved = f"{parameter.file}_after" if parameter.is_input else parameter.file
            saves.append(f'  save(folder, "{saved}", {name}, {size}, {before});')
    names = [parameter.name for parameter in interface.parameters.values()]
    return {
        "loads": "\n".join(loads),
        "saves": "\n".join(saves),
        "arguments": ", ".join([*names, "workspace"]),
    }
