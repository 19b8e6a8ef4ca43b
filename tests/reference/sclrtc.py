"""scLRTC in slow, obvious NumPy. Tensors are genes x K x P, and their zeros are missing."""

import numpy as np
from scipy.spatial.distance import cdist

ALPHA = (1, 0.01, 0.002)


def unfold(tensor, mode):
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)


def fold(matrix, mode, shape):
    return np.moveaxis(matrix.reshape(shape[mode], *np.delete(shape, mode)), 0, mode)


def shrink(tensor, mode, threshold):
    u, s, vt = np.linalg.svd(unfold(tensor, mode), full_matrices=False)
    return fold(u * np.maximum(s - threshold, 0) @ vt, mode, tensor.shape)


def objective(tensor, alpha=ALPHA):
    return sum(weight * np.linalg.norm(unfold(tensor, mode), "nuc") for mode, weight in enumerate(alpha))


def complete(tensor, alpha=ALPHA, *, missing=None, rho=None, tolerance=1e-4, max_steps=3000):
    """ADMM. ρ grows by 5% a step, but waits while the dual residual is ten times the primal."""
    missing = tensor == 0 if missing is None else missing
    alpha, x = np.divide(alpha, sum(alpha)), tensor.astype(float)
    rho, multipliers = rho or 2 / np.linalg.norm(x), np.zeros((3, *x.shape))
    growths = [1.05, 1.05]
    for _ in range(max_steps):
        rho *= growths[-2]
        y = np.array([shrink(x - multipliers[mode] / rho, mode, alpha[mode] / rho) for mode in range(3)])
        x, before = np.where(missing, (y + multipliers / rho).mean(axis=0), x), x
        multipliers += rho * (y - x)
        primal = np.linalg.norm(y - x) / np.linalg.norm(x) / np.sqrt(3)
        dual = np.sqrt(3) * rho * np.linalg.norm(x - before) / np.linalg.norm(multipliers)
        if max(primal, dual) <= tolerance:
            break
        growths.append(1 if dual > 10 * primal else 1.05)
    return x


def truncate(tensor, threshold):
    """The higher-order SVD, without the components under `threshold` times the strongest of their mode."""
    result = tensor
    for mode in range(3):
        u, s, _ = np.linalg.svd(unfold(tensor, mode), full_matrices=False)
        kept = u[:, s >= threshold * s[0]]
        result = fold(kept @ (kept.T @ unfold(result, mode)), mode, tensor.shape)
    return result


def closest(distances, count):
    """For each row, itself and then the others with the least distances."""
    return np.argsort(np.where(np.eye(len(distances)), -np.inf, distances), axis=1, kind="stable")[:, :count]


def paper_members(logged, k, p):
    """Cells x P x K."""
    matrices = closest(-np.corrcoef(logged), k)
    profiles = [
        np.concatenate([np.sort(cdist(logged[cells[:1]], logged[cells], kind)[0]) for kind in DISTANCES])
        for cells in matrices
    ]
    return matrices[closest(cdist(profiles, profiles), p)]


DISTANCES = ("euclidean", "cosine", "chebyshev")


def paper(counts, k=5, p=5, tucker_threshold=0.05, cells=None, **admm):
    """All seven steps, for the given cells of a dense cells x genes matrix."""
    kept = (counts > 0).sum(axis=0) > 3
    logged, result = np.log2(1 + counts[:, kept].astype(float)), counts.astype(float)
    members = paper_members(logged, k, p)
    cells = range(len(counts)) if cells is None else cells
    for cell in cells:
        tensor = logged[members[cell]].T
        missing = tensor == 0
        denoised = np.where(missing, 0, truncate(tensor, tucker_threshold)) if tucker_threshold else tensor
        fibre = complete(denoised, missing=missing, **admm)[:, 0, 0]
        result[cell, kept] = np.where(missing[:, 0, 0], 2 ** np.maximum(fibre, 0) - 1, counts[cell, kept])
    return result[cells]


def evidence(counts, members, weights):
    """The logged matrix, sizes and limits; then each gene's detection rate and level around each cell."""
    sizes = counts.sum(axis=1) / np.median(counts.sum(axis=1))
    scaled = counts / sizes[:, None]
    limits = np.array([np.sort(row[row > 0])[np.count_nonzero(row) // 20] for row in scaled])
    logged = np.log1p(scaled)
    votes = np.repeat(weights[:, :, None], counts.shape[1], axis=2).astype(float)
    votes[:, 0] *= counts > 0
    votes /= votes.sum(axis=1, keepdims=True)
    rates = (votes * (logged[members] > 0)).sum(axis=1)
    levels = np.expm1((votes * logged[members]).sum(axis=1) / np.maximum(rates, 1e-30))
    return logged, sizes, limits, rates, levels


def default(counts, members, weights, cell, settings):
    """One cell's row under the default or the denoise preset, given the tensors' cells and their weights."""
    logged, sizes, limits, rates, levels = evidence(counts, members, weights)
    rate, level, limit = rates[cell], levels[cell], limits[cell]
    if settings.replace_observed:
        chance = rate * (1 - np.exp(-rate * level / np.median(limits))) ** settings.shrinkage
    else:
        around = np.average(limits[members[cell, 1:]], weights=weights[cell, 1:])
        chance = rate ** (settings.shrinkage * np.sqrt(limit * around) / np.maximum(level, limit))
    genes = (rate >= settings.min_detection) & (chance >= settings.min_chance)
    tensor = complete(logged[members[cell].reshape(settings.p, settings.k)][:, :, genes].T)
    row = np.zeros(counts.shape[1])
    if settings.replace_observed:
        row[genes] = np.expm1(truncate(tensor, settings.smoothing)[:, 0, 0]).clip(0)
        return row * chance * sizes[cell]
    row[genes] = np.expm1(tensor[:, 0, 0]).clip(limit)
    return np.where(counts[cell] > 0, counts[cell], row * chance * sizes[cell])
