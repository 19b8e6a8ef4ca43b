"""Times every public function and every command on a small and a large simulation, and prints Markdown tables.

Functions are timed after a first call, which loads their libraries. Commands are timed as whole processes.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cellgaps as cg
from benches.measure import Cost, measured
from benches.timing.calls import SAMPLE, K, all_calls
from benches.timing.steps import COMPUTING, CONVERTING, IMPORTING, READING, SAVING

SMALL, LARGE = (240, 600), (14_000, 3_500)
LARGER = (100_000, LARGE[1])
"""For `impute` alone, which is so quick on the large input that fixed costs hide the rest."""
MAIN_JOBS = ("impute", "factorize")


class Process(NamedTuple):
    seconds: float
    peak_mb: float
    steps: dict[str, float]


def simulated(folder: Path, n_cells: int, n_genes: int, *, truth: bool = True) -> Path:
    folder.mkdir()
    path = folder / "counts.h5ad"
    cg.simulate_to_file(
        path, n_cells, n_genes, n_patterns=K, library_size=n_genes / 2, zeros=0.88, truth=truth, seed=4711
    )
    return path


def print_table(header: str, rows: Iterable[Iterable[str]]) -> None:
    print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def as_time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.095 else f"{1000 * seconds:.2g} ms"


def cost_of(function: Any) -> Cost:
    with measured() as cost:
        function()
    return cost


def time_functions(small: Path, large: Path, only: list[str]) -> None:
    rows = []
    for on_small, on_large in zip(all_calls(small), all_calls(large), strict=True):
        if only and on_large.name.split()[0] not in only:
            continue
        on_small.run()
        little, big, comparison = cost_of(on_small.run), cost_of(on_large.run), ""
        if on_large.baseline:
            cost_of(on_small.baseline)
            theirs = cost_of(on_large.baseline).seconds
            comparison = f"{big.seconds / theirs:.2g}x {on_large.baseline_name}"
        times = map(as_time, (little.seconds, big.seconds))
        rows.append((big.seconds, [on_large.name, *times, f"{big.added_mb:z.0f}", comparison]))
        print(*rows[-1][1], sep="  ", file=sys.stderr)
    print_table("Call | Small | Large | MB added | Time on large", (row for _, row in sorted(rows, reverse=True)))


def timed_python(*arguments: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout


def run_commands(path: Path, n_cells: int, n_genes: int) -> dict[str, Process]:
    fit, out = path.with_name("fit.h5ad"), path.with_name("out.h5ad")
    commands = {
        "impute": [path, "-o", out, "--seed", 0],
        "factorize": [path, "-o", fit, "-k", K, "--seed", 0],
        "report": [fit, "-o", path.with_name("report.html"), "--groups", "label", "--data", path],
        "evaluate": [path, "--labels", "label", "--max-cells", SAMPLE, "--seed", 0],
        "simulate": ["-o", out, "--cells", n_cells, "--genes", n_genes, "--library-size", n_genes / 2, "--seed", 0],
    }
    return {name: run_command(name, *arguments) for name, arguments in commands.items()}


def run_command(*arguments: object) -> Process:
    seconds, printed = timed_python("-m", "benches.timing.steps", *arguments)
    return Process(seconds, **json.loads(printed))


def shares(process: Process) -> list[str]:
    inside = [process.steps.get(step, 0) for step in (READING, CONVERTING, COMPUTING, SAVING)]
    importing = process.steps[IMPORTING]
    parts = [importing, *inside, process.seconds - importing - sum(inside)]
    return [f"{as_time(seconds)} ({seconds / process.seconds:.0%})" for seconds in parts]


def time_commands(small: Path, large: Path) -> None:
    helps = [timed_python("-m", "cellgaps", "--help")[0] for _ in range(5)]
    print(f"\n`cellgaps --help`: {as_time(statistics.median(helps))}, the median of {len(helps)} runs.")
    runs = {"small": run_commands(small, *SMALL), "large": run_commands(large, *LARGE)}
    print_table(
        "Command | Small | Peak MB | Large | Peak MB",
        (
            [
                name,
                *(text for run in runs.values() for text in (as_time(run[name].seconds), f"{run[name].peak_mb:.0f}")),
            ]
            for name in runs["small"]
        ),
    )
    jobs = {f"{name}, {size}": run[name] for name in MAIN_JOBS for size, run in runs.items()}
    larger = simulated(large.parent / "larger", *LARGER, truth=False)
    jobs[f"impute, {LARGER[0]:,} cells"] = run_command("impute", larger, "-o", larger.with_stem("out"), "--seed", 0)
    print_table(
        "Job | Importing | Reading | Validating, converting | Computing | Saving | Starting, exiting",
        ([name, *shares(process)] for name, process in jobs.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="'commands', 'functions', or calls such as fit.enrich; default: all")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder:
        small, large = simulated(Path(folder, "small"), *SMALL), simulated(Path(folder, "large"), *LARGE)
        print("Small: {:,} cells x {:,} genes. Large: {:,} x {:,}.".format(*SMALL, *LARGE))
        if not only or "commands" in only:
            time_commands(small, large)
        if only != ["commands"]:
            time_functions(small, large, [] if "functions" in only else only)


if __name__ == "__main__":
    main()
