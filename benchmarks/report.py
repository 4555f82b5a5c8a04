"""Turns the figures of kernels.py into the table and the charts of the docs. Needs matplotlib, but no GPU.

    python benchmarks/kernels.py --run fusewright,eager,inductor,inductor-tuned --json kernels.json
    python benchmarks/kernels.py --workloads widths --run fusewright,inductor --json widths.json
    python benchmarks/report.py kernels.json --widths widths.json --charts docs/images

It prints Markdown, and writes kernels.svg and widths.svg. A workload without a time for Fusewright, as
after a wrong result, is shown as failed and is left out of the means.
"""

import argparse
import json
import math
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

OURS = "fusewright"
PEERS = {"eager": "Eager", "inductor": "Inductor", "inductor-tuned": "Inductor, tuned"}
TITLES = PEERS | {OURS: "Fusewright"}
BLUE, ORANGE, GREY = "#2166ac", "#d9822b", "#666666"
STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays text, which keeps the files small
    "svg.hashsalt": OURS,  # the same figures give the same file
}

Rows = dict[str, dict]


def speedup(row: dict, runner: str = OURS) -> float | None:
    """The best peer's time over the runner's."""
    peers = [row[peer] for peer in PEERS if peer in row]
    return min(peers) / row[runner] if peers and runner in row else None


def copy_share(row: dict, runner: str = OURS) -> float | None:
    return row["copy"] / row[runner] if runner in row else None


def runners_in(rows: Rows) -> list[str]:
    return [runner for runner in TITLES if runner == OURS or any(runner in row for row in rows.values())]


def grouped_by_family(rows: Rows) -> dict[str, Rows]:
    families: dict[str, Rows] = {}
    for name, row in rows.items():
        families.setdefault(row["family"], {})[name] = row
    return families


def cell(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def markdown(heading: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heading, rule, *lines])


def workload_table(rows: Rows) -> str:
    peers = [runner for runner in runners_in(rows) if runner != OURS]
    heading = ["Workload", "Copy", *(TITLES[runner] for runner in [*peers, OURS])]
    lines = [
        [
            f"`{name}`",
            *(cell(row.get(column), "{:.1f}") for column in ["copy", *peers]),
            f"{row[OURS]:.1f}" if OURS in row else "failed",
            cell(speedup(row), "{:.2f}x"),
            cell(copy_share(row), "{:.0%}"),
        ]
        for name, row in rows.items()
    ]
    return markdown([*heading, "Against the best peer", "Of copy speed"], lines)


def summary_of(rows: Rows, runner: str) -> dict[str, str]:
    timed = {name: row for name, row in rows.items() if runner in row}
    speedups = {name: ratio for name, row in timed.items() if (ratio := speedup(row, runner)) is not None}
    shares = [copy_share(row, runner) for row in timed.values()]
    firsts = [row[key] for row in timed.values() if (key := f"{runner} first call s") in row]
    worst = min(speedups, key=speedups.get, default=None)
    return {
        "Workloads timed": f"{len(timed)} of {len(rows)}",
        "Against the best peer, geometric mean": (
            f"{statistics.geometric_mean(speedups.values()):.2f}x" if speedups else "-"
        ),
        "Against the best peer, worst": f"{speedups[worst]:.2f}x (`{worst}`)" if speedups else "-",
        "Of copy speed, geometric mean": f"{statistics.geometric_mean(shares):.0%}" if shares else "-",
        "First call, median": f"{1000 * statistics.median(firsts):.0f} ms" if firsts else "-",
    }


def summary_table(rows: Rows) -> str:
    summaries = {TITLES[runner]: summary_of(rows, runner) for runner in runners_in(rows)}
    labels = summaries[TITLES[OURS]]
    lines = [[label, *(summary[label] for summary in summaries.values())] for label in labels]
    return markdown(["", *summaries], lines)


def speedup_chart(rows: Rows, gpu: str) -> Figure:
    families = grouped_by_family(rows)
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.135 * (len(rows) + len(families))))
    ticks: dict[int, str] = {}
    line = 0
    for family, members in families.items():
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        axes.text(-0.01, line, family, weight="bold", **beside)
        for name, row in members.items():
            line += 1
            ticks[line] = name
            ratio = speedup(row)
            if ratio is not None:
                axes.barh(line, ratio - 1, left=1, height=0.7, color=BLUE if ratio >= 1 else ORANGE)
            label = cell(ratio, "{:.2f}") if OURS in row else "failed"
            end = (max(ratio or 1, 1), line)
            axes.annotate(label, end, xytext=(3, 0), textcoords="offset points", va="center", size=7)
        line += 1
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.set_yticks(list(ticks), list(ticks.values()), size=7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.use_sticky_edges = False
    axes.set_ylim(line, -1)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x")
    axes.set_xlabel(f"Speed against the best peer, {gpu}")
    return figure


def width_of(name: str) -> int:
    """The last size of a name such as softmax:512x4096."""
    return int(name.rpartition(":")[2].rpartition("x")[2])


def widths_chart(rows: Rows, gpu: str) -> Figure:
    families = grouped_by_family(rows)
    figure, (panels,) = plt.subplots(1, len(families), figsize=(8, 2.7), sharey=True, squeeze=False)
    for axes, (family, members) in zip(panels, families.items(), strict=True):
        names = sorted(members, key=width_of)
        for runner, color in (("inductor", ORANGE), (OURS, BLUE)):
            shares = [copy_share(members[name], runner) or math.nan for name in names]
            widths = [width_of(name) for name in names]
            axes.plot(widths, shares, "o-", color=color, linewidth=1, markersize=2, label=TITLES[runner])
        axes.set_xscale("log", base=8)
        axes.xaxis.set_major_locator(LogLocator(8, numticks=10))
        axes.tick_params(labelsize=7)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_title(family.replace("_", " "))
        axes.grid()
    panels[0].set_ylim(bottom=0)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set_ylabel("Share of copy speed")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, reverse=True)
    figure.supxlabel(f"Width of a row, {gpu}", size=STYLE["font.size"])
    return figure


def read(path: Path) -> dict:
    try:
        report = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path} cannot be read: {error}") from error
    if not (isinstance(report, dict) and report.get("rows") and report.keys() >= {"gpu", "torch"}):
        raise SystemExit(f"{path} must be written by kernels.py --json, but lacks its rows, gpu or torch")
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernels", type=Path, help="the --json file of the workloads")
    parser.add_argument("--widths", type=Path, help="the --json file of --workloads widths")
    parser.add_argument("--charts", type=Path, help="the folder for the charts; without it, none is drawn")
    options = parser.parse_args()
    kernels = read(options.kernels)
    charts = {"kernels.svg": (speedup_chart, kernels)}
    if options.widths:
        widths = read(options.widths)
        charts["widths.svg"] = (widths_chart, widths)

    print(f"Microseconds on {kernels['gpu']}, with PyTorch {kernels['torch']}.")
    print(f"\n{workload_table(kernels['rows'])}\n\n{summary_table(kernels['rows'])}")
    if options.widths:
        print(f"\nAcross widths:\n\n{summary_table(widths['rows'])}")
    if options.charts:
        options.charts.mkdir(parents=True, exist_ok=True)
        with plt.rc_context(STYLE):
            for name, (draw, report) in charts.items():
                draw(report["rows"], report["gpu"]).savefig(options.charts / name, metadata={"Date": None})


if __name__ == "__main__":
    main()
