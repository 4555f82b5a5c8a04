"""The tree's layers, and the benchmarks' scripts."""

import ast
import graphlib
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernel_diff

ROOT = Path(__file__).parents[2]
LAYERS = ["ir", "scheduler", "codegen", "runtime", "library", "python"]
# The folders and files of a layer, in the order of their includes. "*" stands for its other files.
LEVELS = {
    "ir": ["support/", "*", "passes/", "definition/"],
    "scheduler": [
        *(
            "device hardware tile plan",
            "domain/",
            "tiling/",
            "tensor_cores/",
            "passes/",
            "plan_text",
            "cost/",
        ),
        *("search/", "fusion/", "memory/", "*"),
    ],
    "codegen": ["device/ kernel loop_ir prelude", "lowering/", "*"],
    "runtime": [
        "support/",
        "backend executable host stats",
        "cuda/ evaluator/ simulator/",
        "*",
        "cpu/ tuning/",
        "executor",
    ],
}
# What reaches the driver, NVRTC, files or the environment.
OUTSIDE_WORLD = re.compile(r"#\s*include <(cuda|nvrtc|dlfcn|fcntl|fstream|filesystem|sys/)|\bgetenv\b")


def sources_of(layer):
    paths = [path for path in (ROOT / layer).rglob("*") if path.suffix in (".h", ".cpp", ".cuh")]
    assert paths
    return {path: path.read_text(encoding="utf-8") for path in paths}


def level_of(path):
    """A file's place in the order of includes: its layer, and its level within that."""
    layer, *rest = path.relative_to(ROOT).parts
    name = f"{rest[0]}/" if len(rest) > 1 else path.stem
    levels = [level.split() for level in LEVELS.get(layer, ["*"])]
    (level,) = [k for k, names in enumerate(levels) if name in names] or [levels.index(["*"])]
    return LAYERS.index(layer), level


@pytest.mark.parametrize("layer", LAYERS)
def test_a_file_includes_only_its_own_level_and_earlier_ones(layer):
    backwards = []
    for path, text in sources_of(layer).items():
        for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
            ours = [each.resolve() for each in (ROOT / name, path.parent / name) if each.is_file()]
            if ours and level_of(ours[0]) > level_of(path):
                backwards.append(f"{path.relative_to(ROOT)} includes {name}")
    assert backwards == []


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "runtime"])
def test_only_the_runtime_reaches_outside_the_process(layer):
    assert [str(path) for path, text in sources_of(layer).items() if OUTSIDE_WORLD.search(text)] == []


def imports_of(statements, package):
    """The names that these statements import, inside functions too, as dotted paths."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            source = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            yield from imports_of(statement.orelse, package)
        else:
            yield from imports_of(ast.iter_child_nodes(statement), package)


def test_the_python_package_has_no_import_cycle_and_no_mocks():
    imports = {"fusewright._core": set()}
    for path in (ROOT / "python").glob("fusewright/**/*.py"):
        package = ".".join(path.relative_to(ROOT / "python").parent.parts)
        module = package if path.stem == "__init__" else f"{package}.{path.stem}"
        imports[module] = set(imports_of(ast.parse(path.read_bytes()).body, package))
    graph = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names}
        for module, names in imports.items()
    }
    assert not any(name.startswith("unittest") for names in imports.values() for name in names)
    assert "fusewright._torch.options" in graph["fusewright._torch.backend"]
    assert "fusewright._report.page" in graph["fusewright._cli.explain"]  # inside a function
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


def test_the_architecture_page_lists_the_layers_in_order():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([a-z]\w+)/` \| [^|]+ \| `\1/", page, re.MULTILINE) == LAYERS


def test_definition_benchmark_checks_all_six_workloads(cpu_executor, tmp_path):
    path = tmp_path / "figures.json"
    script = ROOT / "benchmarks" / "definition_api.py"
    subprocess.run([sys.executable, script, "--dry-run", "--json", path], check=True)
    report = json.loads(path.read_text())
    assert len(report["rows"]) == 6
    assert set(report["host us"]) == {"fd.execute", "torch.add"}


def test_cpu_benchmark_checks_all_seven_functions(cpu_executor, tmp_path):
    path = tmp_path / "figures.json"
    options = ["--elements", "10000", "--threads", "1", "--repeats", "1", "--no-peers", "--no-models"]
    subprocess.run([sys.executable, ROOT / "benchmarks" / "cpu.py", *options, "--json", path], check=True)
    assert len(json.loads(path.read_text())["1"]) == 14


KERNEL = "void fw_add(float* out, float* in) { out[0] = op_exp(in[0]) + in[1]; }  // adds"


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("out", "y", True),
        ("adds", "sums", True),
        (" + ", "+", True),
        ("in[1]", "out[1]", False),
        ("op_exp", "op_log", False),
        ("[1]", "[2]", False),
        ("float", "double", False),
    ],
)
def test_the_kernel_diff_ignores_only_names_and_comments(tmp_path, old, new, is_equal):
    for side, text in (("before", KERNEL), ("after", KERNEL.replace(old, new))):
        (tmp_path / side).mkdir()
        (tmp_path / side / "kernel.cu").write_text(text)
    assert kernel_diff.compare(tmp_path / "before", tmp_path / "after") == is_equal
