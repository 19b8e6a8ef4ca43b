"""Times every public function and every command on a small and a large simulation, and prints Markdown tables.

Functions are timed after a first call, which loads their libraries. Commands are timed as whole processes.
"""

import argparse
import json
import os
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
from cellgaps.cli import COMMANDS

SMALL, LARGE = (240, 600), (14_000, 3_500)
LARGER = (100_000, LARGE[1])
"""For the steps of the two main jobs. `impute` is so quick on the large input that fixed costs hide the rest."""
PARTS = ("commands", "steps", "functions")


class Process(NamedTuple):
    seconds: float
    cpu_seconds: float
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
        if only and not on_large.name.startswith(tuple(only)):
            continue
        for step in on_small.prepare, on_large.prepare, on_small.run:
            step()
        little, big, comparison = cost_of(on_small.run), cost_of(on_large.run), ""
        if on_large.baseline:
            cost_of(on_small.baseline)
            theirs = cost_of(on_large.baseline).cpu_seconds
            comparison = f"{big.cpu_seconds / theirs:.2g}x {on_large.baseline_name}"
        times = map(as_time, (little.cpu_seconds, big.cpu_seconds, big.seconds))
        rows.append((big.cpu_seconds, [on_large.name, *times, f"{big.added_mb:z.0f}", comparison]))
        print(*rows[-1][1], sep="  ", file=sys.stderr)
    header = "Call | Small, CPU | Large, CPU | Large, wall | MB added | CPU time on large"
    print_table(header, (row for _, row in sorted(rows, reverse=True)))


def timed_python(*arguments: object, exit_code: int = 0) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != exit_code:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout


def run_command(*arguments: object) -> Process:
    seconds, printed = timed_python("-m", "benches.timing.steps", *arguments)
    return Process(seconds, **json.loads(printed))


def run_commands(path: Path, n_cells: int, n_genes: int) -> dict[str, Process]:
    fit, named = path.with_name("fit.h5ad"), path.with_name
    size = ["--cells", n_cells, "--genes", n_genes, "--library-size", n_genes / 2]
    commands = {
        "impute": [path, "-o", named("imputed.h5ad"), "--seed", 0],
        "factorize": [path, "-o", fit, "-k", K, "--seed", 0],
        "project": [fit, path, "-o", named("projected.h5ad"), "--seed", 0],
        "tables": [fit, "-o", named("tables"), "--groups", "label"],
        "report": [fit, "-o", named("report.html"), "--groups", "label", "--data", path],
        "evaluate": [path, "--labels", "label", "--max-cells", SAMPLE, "--seed", 0],
        "simulate": ["-o", named("simulated.h5ad"), *size, "--seed", 0],
    }
    if missing := {module.__name__.rpartition(".")[2] for module in COMMANDS} - commands.keys():
        raise SystemExit(f"no run of {sorted(missing)}")
    return {name: run_command(name, *arguments) for name, arguments in commands.items()}


def time_commands(small: Path, large: Path) -> None:
    (bad := small.with_name("page.h5ad")).write_text("<html>")
    for what, words, code in ("--help", ["--help"], 0), ("Refusing a file", ["impute", bad, "-o", "out.h5ad"], 2):
        times = [timed_python("-m", "cellgaps", *words, exit_code=code)[0] for _ in range(3)]
        print(f"{what}: {as_time(statistics.median(times))}")
    on_small, on_large = run_commands(small, *SMALL), run_commands(large, *LARGE)

    def costs(run: Process) -> list[str]:
        return [as_time(run.seconds), as_time(run.cpu_seconds), f"{run.peak_mb:.0f}"]

    rows = ([name, *costs(on_small[name]), *costs(on_large[name])] for name in on_small)
    print_table("Command | Small | CPU | Peak MB | Large | CPU | Peak MB", rows)


def time_steps(path: Path) -> None:
    """Splits each main job into its steps, beside the time that the disk takes for as many bytes as were saved."""
    rows = []
    for job, options in ("impute", []), ("factorize", ["-k", K]):
        process = run_command(job, path, "-o", output := path.with_stem(job), *options, "--seed", 0)
        parts = [process.steps.get(step, 0) for step in (IMPORTING, READING, CONVERTING, COMPUTING, SAVING)]
        parts += [process.seconds - sum(parts), seconds_to_copy(output)]
        rows.append([job, *(f"{as_time(seconds)} ({seconds / process.seconds:.0%})" for seconds in parts)])
    print(f"\nSteps on {LARGER[0]:,} cells x {LARGER[1]:,} genes:")
    print_table("Job | Importing | Reading | Converting | Computing | Saving | Starting, exiting | Disk alone", rows)


def seconds_to_copy(path: Path) -> float:
    content = path.read_bytes()
    with measured() as cost, path.with_suffix(".copy").open("wb") as copy:
        copy.write(content)
        os.fsync(copy.fileno())
    return cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"{', '.join(PARTS)}, or calls such as plot.roc; default: all")
    only = parser.parse_args().only or PARTS
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder:
        small, large = simulated(Path(folder, "small"), *SMALL), simulated(Path(folder, "large"), *LARGE)
        print("Small: {:,} cells x {:,} genes. Large: {:,} x {:,}.".format(*SMALL, *LARGE))
        if "commands" in only:
            time_commands(small, large)
        if "steps" in only:
            time_steps(simulated(Path(folder, "larger"), *LARGER, truth=False))
        if (calls := [name for name in only if name not in PARTS]) or "functions" in only:
            time_functions(small, large, [] if "functions" in only else calls)


if __name__ == "__main__":
    main()
