"""The command-line options that the benchmarks share."""

import argparse
import importlib
import json
import re
from pathlib import Path

import torch

from registry import WORKLOADS, Workload


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, help="where to write every figure")
    return parser


def parse_for_gpu(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Exits where there is no GPU, unless the script has `--dry-run` and it is given."""
    options = parser.parse_args()
    if not getattr(options, "dry_run", False) and not torch.cuda.is_available():
        parser.error("this needs a GPU, and PyTorch finds none")
    return options


def save(options: argparse.Namespace, figures: object) -> None:
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", default="workloads", help="the modules that list them, with commas")
    parser.add_argument("--only", default="", help="a regular expression over 'family name'")


def chosen_workloads(options: argparse.Namespace) -> list[Workload]:
    for module in options.workloads.split(","):
        importlib.import_module(module)
    return [each for each in WORKLOADS if re.search(options.only, f"{each.family} {each.name}")]
