"""`fusewright explain`, its page in a browser, and a plan in a notebook."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _cli, _core
from fusewright._report import boxes, facts, layout, page

TWO_FUSIONS = """
import sys
import numpy as np
import fusewright as fw

@fw.fuse
def both_ways(x):
    return fw.softmax(fw.softmax(x, axis=0) * 3, axis=1)

x = np.ones((512, 512), np.float32)
for _ in range(3):
    y = both_ways(x)  # <b>&
fw.fuse(lambda x: x + 1)(x[0])
print("arguments", sys.argv[1:])
"""


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys, cpu_executor):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("fusewright.compat.install", lambda strict: None)

    def run(source, *arguments):
        Path("script.py").write_text(source)
        return _cli.main(["explain", *(arguments or ["script.py"])]), *capsys.readouterr()

    return run


def test_terminal_report_names_each_fusion_kernel_and_split(explain):
    status, out, err = explain(
        TWO_FUSIONS, "--target", "sm_80", "script.py", "-n", "--source", "--", "--html"
    )
    assert (status, err) == (0, "")
    assert "arguments ['-n', '--html']" in out and not Path("script.html").exists()
    assert "Fusion 1, script.py:12  y = both_ways(x)" in out and "Fusion 2, script.py:13" in out
    assert (
        "float32[512, 512] -> float32[512, 512]" in out
        and "planned for sm_80, ran on the CPU executor" in out
    )
    assert re.search(r"split +from step 0: \w+", out) and re.search(r"registers +\d+", out)
    assert "2.05 kB read, 2.05 kB written" in out and "KERNEL(" in out
    assert re.search(r"2 fusions: \d kernels, .* nothing fell back", out)
    assert "\x1b" not in out and "copy speed" not in out


@pytest.mark.parametrize(
    "arguments", [["--html", "script.py"], ["script.py", "--html"], ["script.py", "--html", "script.html"]]
)
def test_page_is_one_file_and_the_script_survives(explain, arguments):
    assert explain(TWO_FUSIONS, *arguments)[0] == 0
    text = Path("script.html").read_text()
    assert Path("script.py").read_text() == TWO_FUSIONS
    assert not re.search(r'(src|href)="(?!#|data:)|url\(|@import', text)
    assert "# &lt;b&gt;&amp;" in text and "Split from" in text and '<span class="k">' in text


def test_what_fell_back_is_reported(explain):
    pytest.importorskip("torch")
    source = """
import torch
step = torch.compile(lambda x: (x @ x).relu().mode().values * 2, backend="fusewright")
for _ in range(2):
    step(torch.ones(8, 8))
"""
    status, out, _ = explain(source, "script.py", "--html")
    assert status == 0 and "script.py:" in out
    assert "aten.mm.default, left to PyTorch, whose libraries" in out and "aten.mm.default: 2 calls" in out
    assert "from step 0: it needs the result of aten.mm.default" in out
    assert "2 calls left to PyTorch" in out and "What fell back" in Path("script.html").read_text()


@pytest.mark.parametrize(
    ("ending", "status", "said"), [("1 / 0", 1, "ZeroDivisionError"), ("sys.exit(3)", 3, "")]
)
def test_a_script_that_fails_is_still_reported(explain, ending, status, said):
    got, out, err = explain(TWO_FUSIONS + ending)
    assert got == status and "2 fusions" in out and said in err and "runpy" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "expected the path of a script"),
        (["script.py", "--target", "sm_35"], "expected one of sm_75"),
        (["script.py", "--html", "no/such/folder.html"], "can be written"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(explain, arguments, message):
    status, out, err = explain(TWO_FUSIONS, *arguments)
    assert (status, out) == (2, "") and message in err


def test_a_script_without_fusions_gets_a_hint(explain):
    assert "ran no fusion" in explain("pass")[2]


def test_kernels_are_timed_on_the_gpu(explain, cuda):
    source = "import torch, fusewright as fw\nfw.fuse(fw.softmax)(torch.ones(8192, 4096, device='cuda'))"
    status, out, _ = explain(source, "script.py", "--html")
    assert status == 0 and "ran on cuda:0" in out
    assert re.search(r"time +[\d.]+ us, [\d,]+ GB/s, \d+% of copy speed", out), out
    assert 'class="meter"' in Path("script.html").read_text()


def test_a_notebook_shows_a_plan():
    plan = fw.fuse(fw.softmax).plan(np.empty((64, 1024), np.float32))
    cell = plan._repr_html_()
    assert "<svg" in cell and "registers" in cell and plan.kernels[0].name in cell
    assert "<script" not in cell and "<html" not in cell and " id=" not in cell
    rules = re.findall(r"^ *([^\s@/][^{};\n]*)\{", cell.partition("</style>")[0], re.MULTILINE)
    assert len(rules) > 20 and all(".fusewright" in part for rule in rules for part in rule.split(","))
    shown = html.unescape(re.sub("<[^>]*>", "", plan.html()))
    assert facts.split_source(plan.kernels[0].source)[1].strip() in shown


def deep(x, w):
    for k in range(92):
        y = fw.tanh(x * w + k)
        x = x + y * fw.rsqrt((y * y).mean(axis=int(k % 28 > 13), keepdims=True))
    return x


def wide(xs):
    return [fw.exp(x) * xs[0] - x.max() for x in xs]


def chain(x):
    y = x
    for k in range(300):
        y = fw.sin(y) + (x if k % 7 == 0 else 1)
    return y


@pytest.fixture(scope="module")
def thousand_nodes():
    plan = fw.fuse(deep).plan(np.empty((256, 256), np.float32), np.empty(256, np.float32))
    assert len(_core.outline(plan).nodes) >= 1000
    return plan


@pytest.mark.parametrize(
    ("function", "argument"),
    [(wide, [np.empty(64)] * 20), (chain, np.empty(64)), (lambda x: x.T, np.empty((2, 3)))],
)
def test_layout_draws_every_arrow_downwards_and_no_box_over_another(function, argument):
    steps = boxes.pick_boxes(_core.outline(fw.fuse(function).plan(argument)))
    wanted = {box: [source.tooltip for source in box.sources] for step in steps for box in step}
    bands = layout.lay_out(steps)
    for band in bands:
        for row in band.rows.values():
            edges = [box.x + side * layout.box_width(box) / 2 for box in row for side in (-1, 1)]
            assert [band.left, *edges, band.left + band.width] == sorted(
                [band.left, *edges, band.left + band.width]
            )
    assert wanted.keys() <= {box for band in bands for row in band.rows.values() for box in row}
    for box, tooltips in wanted.items():
        for source, tooltip in zip(box.sources, tooltips, strict=True):
            while source.kind == "bend":
                source = source.sources[0]
            assert source.tooltip == tooltip and source.y < box.y


PROBE = """<script>
const found = {errors};
found.links = [...document.links].every(a => document.querySelector(a.getAttribute("href")));
const svg = document.querySelector(".picture svg"), frame = svg.parentElement;
const boxes = [...svg.querySelectorAll(".box")];
found.boxes = boxes.length;
found.fits = frame.scrollWidth <= frame.clientWidth && document.documentElement.scrollWidth <= innerWidth;
document.querySelector("[data-zoom=full]").click();
found.zoomed = svg.clientWidth > frame.clientWidth;
found.spilled = boxes.filter(g => g.getBBox().width > g.querySelector("rect").getBBox().width + 1).length;
found.colours = new Set([...svg.querySelectorAll(".operation rect")].map(r => getComputedStyle(r).fill)).size;
document.title = JSON.stringify(found);
</script>"""


def test_a_thousand_nodes_in_a_browser(thousand_nodes, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium")
    report = facts.Report(thousand_nodes)
    watch = "<script>const errors = []; onerror = message => errors.push(message);</script>"
    text = (
        page.page("deep", [report], {})
        .replace("<main>", watch + "<main>")
        .replace("</body>", PROBE + "</body>")
    )
    (tmp_path / "page.html").write_text(text)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--window-size=1280,900",
    ]
    command = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    found = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert found.pop("boxes") > 700 and found.pop("colours") == min(len(report.steps), 8)
    assert found == {"errors": [], "links": True, "fits": True, "zoomed": True, "spilled": 0}


TRAINING = """
import torch
from fusewright._torch.backend import compile_graph

class Gate(torch.nn.Module):
    def forward(self, x):
        return x * x.sigmoid()

model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 8), Gate())

def loss(x):
    return model(x).square().sum()

torch.compile(loss, backend=compile_graph)(torch.ones(4, 8)).backward()
"""


def test_a_model_has_its_passes_modules_and_lines(explain):
    pytest.importorskip("torch").compiler.reset()
    status, out, _ = explain(TRAINING, "--html", "page.html", "script.py")
    forward, backward = re.split("Fusion 2, ", out)
    assert (
        status == 0
        and "script.py:11, forward pass" in forward
        and backward.startswith("script.py:14, backward pass")
    )
    for text in (forward, backward, html.unescape(Path("page.html").read_text())):
        assert "model.2 (Gate)  script.py:7  return x * x.sigmoid()" in text
        assert "model.0 (LayerNorm)  script.py:12" in text
    before_product = forward.partition("aten.addmm")[0]
    assert "LayerNorm" in before_product and "Gate" not in before_product


def test_a_function_inside_jax_jit_is_explained(explain):
    pytest.importorskip("jax")
    source = "import jax, fusewright as fw\nf = fw.fuse(lambda logits: jax.nn.softmax(logits))\n"
    source += "jax.jit(f)(jax.numpy.ones((8, 64)))"
    status, out, _ = explain(source)
    assert status == 0 and "logits: float32[8, 64]" in out and "1 fusion: 1 kernel" in out


def test_a_report_has_the_function_s_names_and_points_out_a_large_temporary():
    def nearest(points, centres):
        return np.sort(abs(points[:, None] - centres), axis=1)[:, 0] * 2

    page = fw.fuse(nearest).plan(np.ones(1024), np.ones(512)).html()
    assert "points: float64[1024], centres: float64[512]" in page and ">centres<" in page
    assert "A temporary, float64[1024, 512], takes 4" in page
    assert "A temporary" not in fw.fuse(fw.softmax).plan(np.ones((1024, 512))).html()
