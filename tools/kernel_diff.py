"""Shows which generated kernels differ between two builds. It needs no GPU.

    ./dev kernel-diff HEAD~1                           # builds that commit, and does all of the below
    python tools/kernel_diff.py write FOLDER           # with the package that is installed
    python tools/kernel_diff.py compare BEFORE AFTER

The kernels are those of the benchmarks' workloads, of the tests' tile cases, and of a slice of the fuzzer's
seeds. Two kernels are equal if they differ only in names, comments and white space.
"""

import argparse
import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
FUZZER_SEEDS = range(1000)
DIFFS_SHOWN = 3
TOKEN = re.compile(r'"[^"\n]*"|[A-Za-z_]\w*|\d[\w.]*|\S')
# Swapping one of these for another changes a kernel, although each may stand in just one place.
FIXED_NAME = re.compile(
    r"__\w+|op_\w+|[iuf]\d+|bf16|bool|int|unsigned|long|float|double|if|else|for|while|return|continue|break"
    r"|true|false|const|auto"
)

Kernels = Iterator[tuple[str, list[Any]]]


def workload_kernels() -> Kernels:
    import torch
    from torch._subclasses import FakeTensorMode

    import workloads  # noqa: F401  (registers them)
    from fusewright._torch.backend import Options, trace
    from fusewright._torch.lowering.compiled import CompiledGraph
    from registry import WORKLOADS

    kernels: list[Any] = []

    def compiler(module: Any) -> Any:
        inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        kernels.extend(CompiledGraph(module).plan(inputs, "sm_90").kernels)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    for workload in WORKLOADS:
        torch.compiler.reset()
        kernels.clear()
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            function, arguments, *_ = workload.build("cuda")
            torch.compile(function, backend=lambda *graph: trace(*graph, compiler, Options()))(*arguments)
        yield f"workload {workload.name}", kernels


def tile_kernels() -> Kernels:
    import torch

    from tile_cases import CASES

    # By number, since a case's name may change with the words for its tile.
    for number, case in enumerate(CASES.values()):
        for dtype in (torch.float32, torch.bfloat16):
            for dynamic in (False, True):
                inputs = case.inputs(dtype, "cpu")
                yield (
                    f"tile {number} {dtype} {dynamic=}",
                    case.executor(inputs, dynamic=dynamic).plan(inputs).kernels,
                )


def fuzzer_kernels() -> Kernels:
    from fuzzing import harness, recipes

    plans: list[Any] = []

    def plan_only(fusion: Any, inputs: Any, _tolerances: Any, _device: str, **options: Any) -> None:
        plans[:] = harness.plans(fusion, inputs, **options)

    for seed in FUZZER_SEEDS:
        recipes.run(recipes.recipe_for(seed, "cpu"), "cpu", check=plan_only)
        yield f"seed {seed}", [kernel for plan in plans for kernel in plan.kernels]


def write(folder: Path) -> None:
    """Writes one file for each program, with its kernels in order."""
    sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests/python/support")]
    folder.mkdir(parents=True, exist_ok=True)
    for source in (workload_kernels, tile_kernels, fuzzer_kernels):
        for name, kernels in source():
            texts = (f"launch({x.blocks}, {x.threads}, {x.cluster});\n{x.source}" for x in kernels)
            (folder / (re.sub(r"\W+", "_", name) + ".cu")).write_text("\n".join(texts), encoding="utf-8")


def canonical(source: str) -> list[str]:
    """Gives the tokens, with each name replaced by its place in the order of first use."""
    numbers: dict[str, int] = {}
    tokens = TOKEN.findall(re.sub(r"//.*|/\*.*?\*/", "", source))
    return [
        f"#{numbers.setdefault(token, len(numbers))}"
        if token.isidentifier() and not FIXED_NAME.fullmatch(token)
        else token
        for token in tokens
    ]


def compare(before: Path, after: Path) -> bool:
    """Prints the differences, and returns whether there is none."""
    names = sorted({path.name for folder in (before, after) for path in folder.glob("*.cu")})
    changed = 0
    for name in names:
        old, new = (
            path.read_text(encoding="utf-8") if path.exists() else ""
            for path in (before / name, after / name)
        )
        if old == new or canonical(old) == canonical(new):
            continue
        changed += 1
        print(f"changed: {name}")
        if changed <= DIFFS_SHOWN:
            print(
                "\n".join(
                    difflib.unified_diff(
                        old.splitlines(), new.splitlines(), "before", "after", n=1, lineterm=""
                    )
                )
            )
    print(f"{changed} of {len(names)} programs have other kernels")
    return bool(names) and changed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write").add_argument("folder", type=Path)
    commands.add_parser("compare").add_argument("folders", type=Path, nargs=2)
    options = parser.parse_args()
    if options.command == "compare":
        return 0 if compare(*options.folders) else 1
    write(options.folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
