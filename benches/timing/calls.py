"""A call of every public function and method, for `everything.py` to time."""

import io
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import anndata
import numpy as np
import scipy.stats
import sklearn.metrics
from sklearn.decomposition import PCA

import cellgaps as cg
from cellgaps import metrics, plot

K = 7
SHORT = 200
"""Iterations, where a call says "short"."""
SAMPLE = 600
"""Cells, where a call says "sample". These calls repeat a main job, or are mostly another library's work."""
FORMATS = ("counts.zarr", "counts.mtx.gz", "counts.csv", "counts.parquet")


class Call(NamedTuple):
    name: str
    run: Callable[[], Any]
    baseline_name: str = ""
    baseline: Callable[[], Any] | None = None
    prepare: Callable[[], Any] = lambda: None


def all_calls(path: Path) -> list[Call]:
    data, folder = cg.read(path), path.parent
    fit, imputed = cg.factorize(data, K, seed=0), cg.impute(data, seed=0)
    sets = random_sets(data, 50, 200)
    calls = [
        *_jobs(data, folder),
        *_files(data, fit, imputed, path),
        *_methods(data, fit, sets, folder),
        *_scores(data, imputed),
        *_plots(data, fit, imputed, sets),
    ]
    modules = {"": cg, "metrics.": metrics, "plot.": plot, "fit.": cg.Factorization, "imputed.": cg.Imputation}
    public = {
        prefix + name
        for prefix, owner in modules.items()
        for name in dir(owner)
        if name[0].islower() and callable(getattr(owner, name)) and name != "record"
    }
    if missing := public - {call.name.split()[0] for call in calls}:
        raise SystemExit(f"no call of {sorted(missing)}")
    return calls


def random_sets(data: anndata.AnnData, count: int, largest: int) -> dict[str, list[str]]:
    rng, genes = np.random.default_rng(0), data.var_names.to_numpy()
    return {f"set {n}": rng.choice(genes, rng.integers(15, largest), replace=False).tolist() for n in range(count)}


def _jobs(data: anndata.AnnData, folder: Path) -> list[Call]:
    sample, (n_cells, n_genes) = data[:SAMPLE].copy(), data.shape
    batches = np.arange(n_cells) % 4
    return [
        Call("impute", lambda: cg.impute(data, seed=0)),
        Call("impute_to_file", lambda: cg.impute_to_file(data, folder / "streamed.h5ad", seed=0)),
        Call("impute (batches)", lambda: cg.impute(data, batch_key=batches, seed=0)),
        Call("impute (denoise, SDs)", lambda: cg.impute(data, preset="denoise", sd=True, seed=0)),
        Call("impute (paper, sample)", lambda: cg.impute(sample, preset="paper", seed=0)),
        Call("factorize", lambda: cg.factorize(data, K, seed=0)),
        Call("factorize (batches)", lambda: cg.factorize(data, K, batch_key=batches, seed=0)),
        Call("factorize (published, short)", lambda: _published(data)),
        Call("choose_n_patterns (short, sample)", lambda: _choice(sample)),
        Call("evaluate (sample)", lambda: cg.evaluate(data, labels="label", max_cells=SAMPLE, seed=0)),
        Call("simulate", lambda: cg.simulate(n_cells, n_genes, library_size=n_genes / 2, seed=0)),
        Call(
            "simulate_to_file",
            lambda: cg.simulate_to_file(folder / "new.h5ad", n_cells, n_genes, library_size=n_genes / 2, seed=0),
        ),
    ]


def _published(data: anndata.AnnData) -> cg.Factorization:
    return cg.factorize(data, K, model="cogaps", n_iterations=SHORT, seed=0)


def _choice(data: anndata.AnnData) -> cg.PatternChoice:
    return cg.choose_n_patterns(data, range(K - 1, K + 2), n_iterations=SHORT, seed=0)


def _files(data: anndata.AnnData, fit: cg.Factorization, imputed: cg.Imputation, path: Path) -> list[Call]:
    out, fit_file, imputed_file = (path.with_name(f"{name}.h5ad") for name in ("out", "saved_fit", "saved_imputed"))
    as_fit, as_imputed, table = fit.to_anndata(), imputed.to_anndata(), fit.marker_scores()
    counts = anndata.AnnData(data.X, data.obs[[]], data.var[[]])

    def in_format(name: str) -> list[Call]:
        file = path.with_name(name)
        written = cache(lambda: cg.write(counts, file))  # so that reading can be timed alone
        return [
            Call(f"write ({name})", lambda: cg.write(counts, file)),
            Call(f"read ({name})", lambda: cg.read(file), prepare=written),
        ]

    fit.save(fit_file)
    imputed.save(imputed_file)
    return [
        *(call for name in FORMATS for call in in_format(name)),
        Call("read (two samples)", lambda: cg.read([path, out]), prepare=lambda: cg.write(counts, out)),
        Call("read", lambda: cg.read(path), "anndata", lambda: anndata.read_h5ad(path)),
        Call("write", lambda: cg.write(data, out), "anndata", lambda: data.write_h5ad(out)),
        Call(
            "write_table",
            lambda: cg.write_table(table, out.with_suffix(".csv")),
            "Polars",
            lambda: table.write_csv(out.with_suffix(".csv")),
        ),
        Call("fit.save", lambda: fit.save(fit_file), "anndata", lambda: as_fit.write_h5ad(out)),
        Call("imputed.save", lambda: imputed.save(imputed_file), "anndata", lambda: as_imputed.write_h5ad(out)),
        Call("load (fit)", lambda: cg.load(fit_file), "anndata", lambda: anndata.read_h5ad(fit_file)),
        Call("load (imputed)", lambda: cg.load(imputed_file), "anndata", lambda: anndata.read_h5ad(imputed_file)),
        Call("fit.to_anndata", fit.to_anndata),
        Call("fit.from_anndata", lambda: cg.Factorization.from_anndata(as_fit)),
        Call("imputed.to_anndata", imputed.to_anndata, "anndata's copy", as_imputed.copy),
        Call("imputed.from_anndata", lambda: cg.Imputation.from_anndata(as_imputed), "anndata's copy", as_imputed.copy),
    ]


def _methods(data: anndata.AnnData, fit: cg.Factorization, sets: dict[str, list[str]], folder: Path) -> list[Call]:
    genes, labels = fit.gene_names[:200], data.obs["label"].to_numpy()
    many, donors = random_sets(data, 5000, 500), np.arange(data.n_obs) % 8
    return [
        Call("fit.rename", lambda: fit.rename({"pattern_1": "first"})),
        Call("fit.z_scores", fit.z_scores),
        Call("fit.markers", fit.markers),
        Call("fit.marker_scores", fit.marker_scores),
        Call("fit.top_genes", fit.top_genes),
        Call("fit.reconstruct", fit.reconstruct, "NumPy", lambda: fit.cell_mean @ fit.gene_mean.T),
        Call("fit.residuals (200 genes)", lambda: fit.residuals(data, genes)),
        *(
            Call(f"fit.enrich ({len(listed):,} sets, {method})", partial(fit.enrich, listed, method))
            for listed in (sets, many)
            for method in ("specific", "z", "ranked", "markers")
        ),
        Call("fit.suggest_names", lambda: fit.suggest_names(sets)),
        Call("fit.write_tables", lambda: fit.write_tables(folder / "tables", gene_sets=sets, groups="label")),
        Call("fit.associate (donors)", lambda: fit.associate("label", donor=donors)),
        Call("fit.membership", lambda: fit.membership(genes)),
        Call(
            "fit.associate",
            lambda: fit.associate("label"),
            "SciPy",
            lambda: scipy.stats.f_oneway(*(fit.cell_mean[labels == label] for label in set(labels))),
        ),
        Call("fit.project", lambda: fit.project(data, seed=0)),
        Call("fit.project_genes", lambda: fit.project_genes(data, seed=0)),
        Call("fit.report", lambda: fit.report(folder / "report.html", gene_sets=sets, groups="label", data=data)),
    ]


def _scores(data: anndata.AnnData, imputed: cg.Imputation) -> list[Call]:
    truth, labels, points = data.layers["truth"], data.obs["label"].cat.codes, metrics.principal_components(data)
    first, second, found = points[:, 0], points[:, 1], points[:, :K].argmax(axis=1)
    few_points, few_labels = points[:SAMPLE], labels[:SAMPLE]
    marker = np.abs(data.X.getnnz(axis=0) - data.n_obs / 2).argmin()  # programmes overlap, so their labels have none
    has_marker = data.X[:, marker].toarray().ravel() > 0

    def beside(name: str, library: str, baseline: Callable[..., Any], *arguments: Any) -> Call:
        ours = getattr(metrics, name)
        return Call(f"metrics.{name}", lambda: ours(*arguments), library, lambda: baseline(*arguments))

    def alone(name: str, *arguments: Any, **options: Any) -> Call:
        return Call(f"metrics.{name}", lambda: getattr(metrics, name.split()[0])(*arguments, **options))

    return [
        beside("ari", "scikit-learn", sklearn.metrics.adjusted_rand_score, labels, found),
        beside("nmi", "scikit-learn", sklearn.metrics.normalized_mutual_info_score, labels, found),
        beside("silhouette", "scikit-learn", sklearn.metrics.silhouette_score, points, labels),
        beside("roc_auc", "scikit-learn", sklearn.metrics.roc_auc_score, labels == 0, first),
        beside("kendall_tau", "SciPy", scipy.stats.kendalltau, labels, first),
        beside("rank_sum", "SciPy", scipy.stats.mannwhitneyu, first, second),
        beside("sse", "SciPy", lambda a, b: np.linalg.norm((a - b).data), truth, imputed.matrix),
        beside("pcc", "NumPy", lambda *both: np.corrcoef([m.toarray().ravel() for m in both]), truth, imputed.matrix),
        beside("principal_components", "scikit-learn", lambda x: PCA(20).fit_transform(x.log1p()), data.X),
        alone("pos", labels, first),
        alone("correlation_agreement", truth, imputed),
        alone("kmeans_scores", points, labels),
        alone("pseudotime", points),
        alone("two_part_test", data, labels.to_numpy()),
        alone("de_auc", truth, imputed, labels.to_numpy()),
        alone("marker_zeros", data, imputed, has_marker),
        alone("neighbor_average", data),
        alone("masking (no imputer)", data, _unchanged),
        alone("held_out_molecules (no imputer)", data, _unchanged),
        alone("false_correlations (no imputer)", data, _unchanged),
        alone("consensus_clusters (sample)", data[:SAMPLE].copy(), K),
        alone("graph_clusters (sample)", few_points),
        alone("umap (sample)", few_points),
        alone("tsne (sample)", few_points),
        alone("tsne_kmeans (sample, 1 run)", few_points, few_labels, runs=1),
    ]


def _unchanged(matrix: Any) -> Any:
    return matrix


def _plots(
    data: anndata.AnnData, fit: cg.Factorization, imputed: cg.Imputation, sets: dict[str, list[str]]
) -> list[Call]:
    versions, truth = {"observed": data, "imputed": imputed}, data.layers["truth"]

    def drawn(name: str, *arguments: Any, **options: Any) -> Call:
        draw = getattr(plot, name.split()[0])
        return Call(f"plot.{name}", lambda: draw(*arguments, **options).savefig(io.BytesIO(), format="png"))

    return [
        drawn("trace", fit),
        drawn("pattern_choice", _choice(data[:100].copy())),
        drawn("pattern_weights", fit, "label"),
        drawn("pattern_embedding", fit, fit.cell_mean[:, :2]),
        drawn("marker_heatmap", fit, data),
        drawn("z_scores", fit),
        drawn("residuals", fit, data),
        drawn("enrichment", fit.enrich(sets, "markers")),
        drawn("true_vs_imputed", truth, versions),
        drawn("embeddings (PCA)", versions, "label", method="pca"),
        drawn("correlations", versions),
        drawn("violins", versions, data.var_names[:4], "label"),
        drawn("roc", truth, versions, data.obs["label"].to_numpy()),
        drawn("trajectory", versions, data.obs["label"].cat.codes),
    ]
