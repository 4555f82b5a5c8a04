"""Run a script, and report on every fusion in it: its kernels, its splits, and what fell back."""

import argparse
import os
import sys
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from .. import _core
from .._callers import caller, printable
from .._progress import OBSERVERS, ORIGIN, Place, Planner, has_colour, place_name
from .._report.facts import Report, measure
from .._stats import stats
from . import run as _run

_NOTHING_RAN = (
    "fusewright explain: the script ran no fusion. Call a function that is decorated with @fusewright.fuse, "
    "or compiled by torch.compile(backend='fusewright'), or execute a FusionDefinition."
)


def _add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html", nargs="?", const="", metavar="FILE", help="also write one page; by default SCRIPT.html"
    )
    parser.add_argument("--target", help="plan for this GPU, such as sm_90, whatever the script runs on")
    parser.add_argument("--source", action="store_true", help="print each kernel's source")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options, the script and its arguments."""
    parser.usage = "%(prog)s [-h] [--html [FILE]] [--target TARGET] [--source] script [-- args]"
    _add_options(parser)
    parser.add_argument(
        "command_line",
        nargs=argparse.REMAINDER,
        metavar="script",
        help="what follows `--` is the script's alone",
    )


def _take_late_options(options: argparse.Namespace) -> None:
    """Our options may follow the script too."""
    words = options.command_line
    if (options.html or "").endswith(".py"):
        words, options.html = [options.html, *words], ""
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser("fusewright explain", add_help=False, allow_abbrev=False)
    _add_options(parser)
    options.command_line = parser.parse_known_args(words[:end], options)[1] + words[end + 1 :]


def _page_path(options: argparse.Namespace) -> Path | None:
    """Is settled before the script runs, which may change the working folder."""
    if options.html is None:
        return None
    path = Path(options.html or Path(options.command_line[0]).with_suffix(".html").name).resolve()
    if (
        path.suffix == ".py"
        or path.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise ValueError(f"--html must name a page that can be written, but is {str(path)!r}")
    return path


def _collect(reports: dict[object, Report], target: str | None, planner: Planner, place: Place) -> None:
    """Keeps a report for each distinct plan."""
    plan, line = planner(target), caller()
    report = Report(plan, str(line), line.code, place_name(place))
    if origin := ORIGIN.get():
        report.title += f", {origin.role}"
        report.sources = [origin.source_of(node.primitive) for node in report.outline.nodes]
    if isinstance(place, int) and _core.gpu_info(place)[1] == report.outline.architecture:
        report.gpu = place
    key = (
        report.title,
        tuple(report.sources),
        line,
        place,
        str(plan),
        tuple(node.text for node in report.outline.nodes),
    )
    if reports.setdefault(key, report) is not report:
        reports[key].repeats += 1


def _run_script(options: argparse.Namespace) -> int:
    try:
        _run.run_script(options.command_line)
        return 0
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
    except (Exception, KeyboardInterrupt) as error:  # what has run so far is still worth a report
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__name__") != "__main__":
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 1


def _show(text: str) -> None:
    """The script has run by now, so a letter that the output's encoding lacks must not cost the report."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def run(options: argparse.Namespace) -> int:
    """Gives the script's exit status."""
    from .._report import page, terminal  # which take a while to import

    _take_late_options(options)
    try:
        _run.check_script(options.command_line)
        page_path = _page_path(options)
        _core.check_target(options.target or "sm_90")
    except ValueError as error:
        print(f"fusewright explain: {error}", file=sys.stderr)
        return 2
    collected: dict[object, Report] = {}
    collector, before = partial(_collect, collected, options.target), Counter(stats()["fallbacks"])
    OBSERVERS.append(collector)
    try:
        status = _run_script(options)
    finally:
        OBSERVERS.remove(collector)
    reports = list(collected.values())
    fallbacks = dict((Counter(stats()["fallbacks"]) - before).most_common())
    measure(reports)
    if reports:
        colour = has_colour(sys.stdout)
        _show(terminal.TextReport(colour=colour, source=options.source).text(reports, fallbacks))
    else:
        print(_NOTHING_RAN, file=sys.stderr)
    if page_path is not None:
        title = printable(Path(options.command_line[0]).name)
        page_path.write_text(page.page(title, reports, fallbacks), encoding="utf-8", errors="replace")
        _show(f"Wrote {printable(str(page_path))}")
    return status
