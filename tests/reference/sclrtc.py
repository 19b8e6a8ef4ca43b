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


def objective(tensor, alpha=ALPHA, ridge=0):
    """The weighted nuclear norms, smoothed by adding this share of the squared norm to each squared singular value."""
    squares = (np.linalg.svd(unfold(tensor, mode), compute_uv=False) ** 2 for mode in range(3))
    return sum(weight * np.sqrt(each + ridge * each.sum()).sum() for weight, each in zip(alpha, squares, strict=True))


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


def neighbour_weights(points, members):
    """A Gaussian of the distance, times the number of members that two cells share, as a steep step."""
    distances = np.linalg.norm(points[members] - points[:, None], axis=2)
    reach = distances[:, :10].max(axis=1)
    shared = np.array([[len(set(cells) & set(members[other])) for other in cells] for cells in members])
    weights = shared * np.exp(-(distances**2) / (reach[:, None] * reach[members]))
    weights[:, 0] = 0
    weights = (weights / weights.max(axis=1, keepdims=True)) ** 4
    return (1 + 0.33**4) * weights / (weights + 0.33**4)


def neighbourhood(counts, members, weights):
    """Every cell's size, and the levels, sizes and weights of the neighbours that count, the weightiest first."""
    sizes = counts.sum(axis=1) / np.median(counts.sum(axis=1))
    order = [at for at in np.argsort(-weights, kind="stable") if weights[at] >= 0.02]
    return sizes, (counts / sizes[:, None])[members[order]], sizes[members[order]], weights[order].astype(float)


def default(counts, members, weights, settings):
    """The row of the first of `members`, for UMI counts of under 128 genes and a cell that does not stand apart."""
    (sizes, levels, depths, weights), cell = neighbourhood(counts, members, weights), members[0]
    rate, depth = np.average(levels > 0, axis=0, weights=weights), np.average(depths, weights=weights)
    least = 1 - (1 - settings.min_detection) ** np.clip(depth / 0.75, 0.5, 1)
    genes = rate > least
    rate, levels = rate[genes], levels[:, genes]
    molecules = (1 - rate) * np.average(levels, axis=0, weights=weights) / rate
    molecule = np.quantile(molecules[molecules > 1e-6], 0.5, method="higher")
    chance = np.minimum(4 * molecule / np.maximum(molecules, 1e-30) + 0.2 / np.maximum(1 - rate, 0.2), 1) ** 2
    error = np.sqrt(least * (1 - least) * np.sum(weights**2)) / weights.sum()
    share = rate * chance * (chance >= settings.min_chance) * np.minimum((rate - least) / (1.5 * error), 1)
    closest = np.vstack([counts[cell, genes] / sizes[cell], levels])[: settings.k * settings.p]
    level = np.expm1(complete(np.log1p(closest).reshape(settings.p, settings.k, -1).T)[:, 0, 0])
    row = np.zeros(counts.shape[1])
    row[genes] = np.maximum(level, min(molecule, 1 / depth)) * share * sizes[cell]
    return np.where(counts[cell] > 0, counts[cell], row)


def gamma_posterior(mean, variance, measured, exposure, outlying):
    """The mean and variance of a rate after a Poisson count, with the prior widened if the count lies far out."""
    highest = np.maximum(measured, mean)
    variance = np.maximum(variance, ((measured - mean) ** 2 / outlying - highest / exposure) * mean / highest)
    shape, rate = mean**2 / variance + measured * exposure, mean / variance + exposure
    return shape / rate, shape / rate**2


def denoise(counts, members, weights, priors):
    """The row of the first of `members` and its SDs, for UMI counts and a cell that does not stand apart."""
    (sizes, levels, depths, weights), cell = neighbourhood(counts, members, weights), members[0]
    (mean, between, within), shares = priors.astype(float), weights * depths / (weights @ depths)
    exposure = 1 / (np.sum(shares**2 / depths) + within * mean * np.sum(shares**2))
    spread, noise = between * mean**2, mean * np.sum(shares**2 / depths)
    is_strong, excess = noise <= mean**2 / 2, ((shares @ levels - mean) ** 2 - noise) / (spread + noise)
    remoteness = np.minimum(excess, 25)[is_strong].sum() / (1 + (spread / (spread + noise))[is_strong].sum())
    local, variance = gamma_posterior(mean, max(remoteness, 1) ** 2 * spread, shares @ levels, exposure, 4)
    variance += within * (local**2 + variance)
    level, variance = gamma_posterior(local, variance, counts[cell] / sizes[cell], sizes[cell], 9)
    return level * sizes[cell], np.sqrt(variance) * sizes[cell]
