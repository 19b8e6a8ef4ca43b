"""A process keeps within its max_memory, or refuses the job while it still does."""

import subprocess
import sys

import pytest

import cellgaps as cg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

RUN = """
import pathlib, sys, warnings
import cellgaps as cg

def megabytes(field):
    return int(pathlib.Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024 // 10**6

warnings.simplefilter("ignore")
job, folder = sys.argv[1], pathlib.Path(sys.argv[2])
data, fit = folder / "counts.h5ad", cg.load(folder / "fit.h5ad")
call = {
    "factorize": lambda **running: cg.factorize(data, 3, n_iterations=2, **running),
    "project": lambda **running: fit.project(data, **running),
    "sweep": lambda **running: cg.choose_n_patterns(data, [2], n_iterations=2, **running),
    "impute": lambda **running: cg.impute_to_file(data, folder / "imputed.h5ad", **running),
}[job]
for bound in range(megabytes("VmHWM") + 20, 2000, 40):
    try:
        call(seed=0, threads=2, max_memory=bound * 10**6)
        outcome = "done"
    except cg.InputError as error:
        outcome = "refused" if "max_memory" in str(error) else repr(error)
    print(outcome, bound - megabytes("VmHWM"))
    if outcome != "refused":
        break
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    data = cg.simulate(6000, 2000, n_patterns=3, truth=False, seed=0)
    cg.write(data, folder / "counts.h5ad")
    cg.factorize(data[:300], 3, seed=0).save(folder / "fit.h5ad")
    return folder


@pytest.mark.parametrize("job", ["factorize", "project", "sweep", "impute"])
def test_the_peak_stays_under_rising_bounds_until_the_job_fits(folder, job):
    printed = subprocess.run(
        [sys.executable, "-c", RUN, job, folder], capture_output=True, text=True, check=True
    ).stdout
    outcomes, spare = zip(*map(str.split, printed.splitlines()), strict=True)
    assert (outcomes[0], outcomes[-1]) == ("refused", "done")
    assert min(map(int, spare)) >= 0, printed
