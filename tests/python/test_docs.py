"""Runs the examples of the docs, and checks their links and paths. docs/testing.md says how to write one."""

import doctest
import importlib.util
import logging
import os
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from fusewright import _cli
from fusewright._fuse import namespace as array_functions

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_AND_EXAMPLES = [*PAGES, ROOT / "examples/README.md"]
SOURCE_FOLDERS = "benchmarks codegen docs examples ir library python runtime scheduler tests tools".split()
PATH = re.compile(r"(?<![\w./<>$~-])\w[\w./-]*(?:\.(?:py|h|cpp|cuh|json(?:\.gz)?|build)\b|/(?=`))")
# What a command writes, what the reader writes, and other projects' files.
NOT_IN_THE_REPOSITORY = {
    *(
        "build-address/",
        "build-dev/",
        "build-lint/",
        "build-thread/",
        "fuzz-failures/",
        "kernels.json",
        "widths.json",
    ),
    *("balance.py", "script.py", "train.py", "cuda.h", "dlpack.h", "nvrtc.h", "src/", "tiles.json.gz"),
}
BLOCK = re.compile(r"^(?: *<!-- ([^\n]*) -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    language: str
    text: str
    line: int
    marks: dict

    @property
    def needs(self):
        return self.marks.get("needs", "").replace(",", " ").split()


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        marks = dict(re.findall(r"(\w+):? *([^;]*)", found[1] or ""))
        yield Block(found[3], textwrap.dedent(found[4]), text.count("\n", 0, found.start(4)), marks)


def is_available(need, on_gpu):
    return on_gpu if need == "gpu" else importlib.util.find_spec(need) is not None


def run_commands(block):
    """Runs the lines that call `fusewright`. The others install, build or benchmark."""
    for line in block.text.splitlines():
        words = shlex.split(line, comments=True)
        settings = dict(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word))
        command = words[len(settings) :]
        if command[:2] in (
            ["fusewright", "doctor"],
            ["fusewright", "cache"],
        ):  # these leave the process as it was
            assert _cli.main(command[1:]) == 0
        elif command[:1] == ["fusewright"]:
            done = subprocess.run(
                [sys.executable, "-m", *command], env=os.environ | settings, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            print(done.stdout, end="")


def run_page(page, capsys, on_gpu):
    namespace, printed = {"__name__": "__main__"}, None
    for block in blocks_of(page):
        if "output" in block.marks:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert printed is None or doctest.OutputChecker().check_output(block.text, printed, flags), (
                printed
            )
            continue
        printed = None
        if not all(is_available(need, on_gpu) for need in block.needs):
            continue
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(compile("\n" * block.line + block.text, str(page), "exec"), namespace)
        elif block.language == "sh":
            run_commands(block)
        printed = capsys.readouterr().out


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """Gives an example a folder of its own, and takes back what it changes in the process."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("fusewright")
    level, handlers = logger.level, logging.root.handlers[:]
    private = {"FUSEWRIGHT_CACHE_DIR": str(tmp_path / "cache"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    had_nvfuser = "nvfuser" in sys.modules
    with mock.patch.dict(os.environ, private):
        yield
    logger.setLevel(level)
    logging.root.handlers[:] = handlers
    for name in [name for name in sys.modules if name.startswith("nvfuser") and not had_nvfuser]:
        del sys.modules[name]
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()
        sys.modules["torch"].use_deterministic_algorithms(False)


def name_of(page):
    return page.name if page in PAGES else str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_run(page, cpu_executor, sandbox, capsys):
    run_page(page, capsys, on_gpu=False)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any("gpu" in block.needs for block in blocks_of(page))], ids=name_of
)
def test_examples_run_with_a_gpu(page, cuda, sandbox, capsys):
    run_page(page, capsys, on_gpu=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_cpp_examples_are_quoted_from_programs_that_are_built(page):
    programs = " ".join(
        " ".join(path.read_text().split()) for path in (ROOT / "examples/cpp").glob("*.[ch]*")
    )
    for block in blocks_of(page):
        assert block.language != "cpp" or " ".join(block.text.split()) in programs, block.text


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES_AND_EXAMPLES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_paths_exist():
    """A path may leave out its first folders, where the page has named them."""
    paths = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    known = "".join(f"/{path.relative_to(ROOT)}\n" for path in paths)
    missing = [
        f"{page.name}: {path}"
        for page in PAGES_AND_EXAMPLES
        for path in PATH.findall(BLOCK.sub("", page.read_text(encoding="utf-8")))
        if f"/{path}" + ("" if path.endswith("/") else "\n") not in known
        and path not in NOT_IN_THE_REPOSITORY
    ]
    assert missing == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_page_on_fuse_names_every_function():
    named = set(re.findall(r"\w+", (ROOT / "docs/fuse.md").read_text(encoding="utf-8")))
    assert {
        name for name, x in vars(array_functions).items() if name[0] != "_" and type(x) is not type(re)
    } - named == set()
