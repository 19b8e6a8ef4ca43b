"""The solvers, on single tensors."""

import numpy as np
import pytest

from cellgaps import _native
from cellgaps.sclrtc.settings import resolve_settings
from reference import sclrtc as reference

SOLVERS = ["reweighted", "admm"]
EXACT = 1e-3


def complete(tensor, **options):
    genes, k, p = tensor.shape
    rows = np.ascontiguousarray(tensor.transpose(0, 2, 1).reshape(genes, -1), np.float32)
    settings = resolve_settings("default", k=k, p=p, **options)
    values, steps, converged = _native.complete_tensor(_native.Job(1, lambda _: None), rows, settings)
    return values.reshape(genes, p, k).transpose(0, 2, 1), steps, converged


def random_tensor(shape, seen=0.6, seed=0):
    random = np.random.default_rng(seed)
    full = random.gamma(2, size=(shape[0], 1, 1)) * random.uniform(0.7, 1.3, shape[1:]) + random.uniform(0, 0.5, shape)
    return full * (random.random(shape) < seen)


def error_on_filled(found, expected, tensor):
    return np.linalg.norm((found - expected)[tensor == 0]) / np.linalg.norm(expected[tensor == 0])


@pytest.mark.parametrize("name", ["yan", "pbmc3k"])
def test_ten_steps_match_the_authors_routine(shared, name):
    stored = np.load(shared / "reference" / "sclrtc" / f"{name}_tensor.npz")
    found, steps, _ = complete(stored["tensor"], rho=stored["rho"].item(), max_steps=10, tolerance=0)
    assert steps == 10
    assert np.abs(found - stored["after_10_steps"]).max() < 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["yan", "pbmc3k"])
def test_the_optimum_is_the_authors(shared, name, solver):
    stored = np.load(shared / "reference" / "sclrtc" / f"{name}_tensor.npz")
    found, _, converged = complete(stored["tensor"], solver=solver, tolerance=EXACT)
    assert converged
    assert error_on_filled(found, stored["converged"], stored["tensor"]) < 0.02


@pytest.mark.parametrize("rho", [None, 0.05])
def test_admm_takes_the_steps_of_the_slow_version(rho):
    tensor = random_tensor((70, 4, 3))
    found, _, _ = complete(tensor, solver="admm", rho=rho, max_steps=10, tolerance=0)
    assert np.abs(found - reference.complete(tensor, rho=rho, max_steps=10, tolerance=0)).max() < 1e-4


@pytest.mark.parametrize(
    ("shape", "seen", "alpha"),
    [
        ((130, 5, 5), 0.3, reference.ALPHA),
        ((64, 6, 5), 0.8, reference.ALPHA),
        ((65, 3, 4), 0.6, (1, 1, 1)),
        ((90, 1, 7), 0.6, (1, 0.2, 0.2)),
        ((200, 10, 10), 0.5, reference.ALPHA),
        ((9, 7, 5), 0.7, reference.ALPHA),
    ],
)
def test_both_solvers_reach_the_optimum_of_the_slow_version(shape, seen, alpha):
    tensor = random_tensor(shape, seen)
    expected = reference.complete(tensor, alpha)
    for solver in SOLVERS:
        found, _, converged = complete(tensor, solver=solver, alpha=alpha, tolerance=EXACT)
        assert converged
        assert np.array_equal(found[tensor > 0], tensor[tensor > 0].astype(np.float32))
        assert error_on_filled(found, expected, tensor) < 0.02, solver
        ridge = EXACT**2 if solver == "reweighted" else 0
        assert reference.objective(found, alpha, ridge) < 1.002 * reference.objective(expected, alpha, ridge)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tensor_of_rank_one_is_recovered(solver):
    random = np.random.default_rng(1)
    full = np.einsum("g,k,p->gkp", *(random.uniform(1, 2, size) for size in (300, 5, 5)))
    tensor = full * (random.random(full.shape) < 0.7)
    assert error_on_filled(complete(tensor, solver=solver, tolerance=EXACT)[0], full, tensor) < 0.02


def test_a_stall_at_a_tiny_rho_is_not_taken_for_convergence():
    tensor = random_tensor((100, 5, 5))
    found, _, converged = complete(tensor, rho=1e-9, max_steps=20)
    assert not converged
    assert np.abs(found[tensor == 0]).max() < 1e-3


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("tensor", [np.zeros((5, 2, 2)), np.ones((5, 2, 2)), np.eye(4).reshape(4, 2, 2) * 88])
def test_tensors_with_nothing_to_learn_stay_finite(solver, tensor):
    found, _, converged = complete(tensor, solver=solver)
    assert converged
    assert np.isfinite(found).all()
