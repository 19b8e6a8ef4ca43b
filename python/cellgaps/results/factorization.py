"""The result of `factorize`: a fit with its methods, and its layout in an AnnData."""

from typing import Any, Self

import anndata
import numpy as np
import polars as pl

from cellgaps.cogaps.diagnostics.verdict import Diagnostics
from cellgaps.cogaps.models import MODELS
from cellgaps.cogaps.posterior import Snapshot
from cellgaps.cogaps.settings import TransformName
from cellgaps.cogaps.subsets.consensus import Subsets
from cellgaps.cogaps.transform import Transform
from cellgaps.data.annotated import annotations_of, fresh_copy
from cellgaps.data.names import Names, some
from cellgaps.data.scale import ScaleName
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.storable import receiver_of_key
from cellgaps.memory import require_unless_slight
from cellgaps.patterns import association, enrichment, fitted, markers, projection, suggestions, weights
from cellgaps.patterns.choice import PatternChoice
from cellgaps.patterns.fit import Fit, InputSummary
from cellgaps.results.codec import decode, encode, save_result
from cellgaps.results.columns import add_columns, drop_columns
from cellgaps.results.count_terms import add_count_terms, pop_count_terms
from cellgaps.results.evidence import add_evidence, pop_evidence
from cellgaps.results.report import report
from cellgaps.results.tables import write_tables
from cellgaps.running.execution import Execution

KEY = "cogaps"

_CELL_MATRICES = {"cell_mean": "", "cell_sd": "_sd"}
_GENE_MATRICES = {"gene_mean": "", "gene_sd": "_sd", "top_share": "_top_share"}
_PLAIN = ("n_samples", "seed", "sweeps_per_turn", "mean_queue_length")
_OF_COUNTS = ("settled", "batch_names")
_RECORDS = {"transform": Transform, "choice": PatternChoice, "given": InputSummary}


class Factorization(Fit):
    """Expression programmes (patterns), with the posterior mean and SD of every gene's and cell's weight in each."""

    rename = weights.rename
    z_scores = weights.z_scores
    marker_scores = markers.marker_scores
    top_genes = markers.top_genes
    markers = markers.markers
    reconstruct = fitted.reconstruct
    residuals = fitted.residuals
    enrich = enrichment.enrich
    suggest_names = suggestions.suggest_names
    membership = enrichment.membership
    associate = association.associate
    report = report
    write_tables = write_tables

    def __repr__(self) -> str:
        size = f"{len(self.cell_mean):,} cells x {len(self.gene_mean):,} genes, {self.n_patterns} patterns"
        state = {True: ", converged", False: ", not converged", None: ""}[self.diagnostics.converged]
        return f"Factorization({size}, {self.misfit_name.replace('_', '-')} {self.misfit:,.6g}{state})"

    def project(
        self,
        data: Data,
        *,
        layer: str | None = None,
        scale: ScaleName = "auto",
        gene_key: str | None = None,
        transform: TransformName | Transform | None = None,
        key_added: str | None = None,
        **options: Any,
    ) -> Self:
        """The weights of new cells in these patterns, with their SDs, on the scale of the fitted cells' weights.

        The result holds the new cells and the genes that both sides have. Its `.patterns["coverage"]` is the share of
        each pattern's gene weight that those genes carry. The SDs take the gene weights as known.

        Args:
            data: The new cells, with all their genes. They are brought to the fitted cells' scale, or refused.
            layer, scale: As for `factorize`.
            gene_key: The column of the new var that names genes as the fit does. By default, whichever matches best.
            transform: Apply this to the values as they are. By default, the fit's own follows any change of scale.
            options: Those of `factorize`, such as `batch_key`, `seed` and `threads`. Batches that have the names of
                fitted ones keep their effects, so name another study's differently. Others get effects of their own.
                After a fit with batch effects, cells without a `batch_key` are one new batch.
        """
        receiver = receiver_of_key(data, key_added, layer)
        with Execution.of(options):  # Its bound on memory holds for the reading too.
            expression = as_expression(data, layer=layer, scale=scale)
            projected = projection.project(self, expression, gene_key, transform, options)
        projected._add_to(receiver, key_added, expression.gene_names)
        return projected

    def project_genes(
        self,
        data: Data,
        *,
        layer: str | None = None,
        scale: ScaleName = "auto",
        key_added: str | None = None,
        **options: Any,
    ) -> Self:
        """After a fit on some genes: the same patterns and cell weights, with weights for every gene of `data`.

        `data` holds the fitted cells. The other arguments are as for `project`.
        """
        receiver, expression = receiver_of_key(data, key_added, layer), as_expression(data, layer=layer, scale=scale)
        if receiver is not None and not expression.cell_names.equals(self.cell_names):
            raise InputError("key_added needs data that hold just the fitted cells, in their order")
        projected = projection.project_genes(self, expression, options)
        projected._add_to(receiver, key_added, expression.gene_names)
        return projected

    def save(self, path: FilePath) -> None:
        """Writes `to_anndata()` as an .h5ad file that `cellgaps.load` and scanpy open."""
        data = fresh_copy(self.annotations, None, layers=False, share=True)
        self._add_to(data, KEY, self.gene_names, copy=False)
        save_result(data, "Factorization", path, self.source)

    def to_anndata(self) -> anndata.AnnData:
        """The annotations, with the result added as by `factorize(key_added="cogaps")`."""
        data = fresh_copy(self.annotations, None, layers=False)
        self._add_to(data, KEY, self.gene_names)
        return data

    def _add_to(self, data: anndata.AnnData | None, key: str | None, genes: Names, *, copy: bool = True) -> None:
        """Does nothing without a key. `genes` are the unique names of the genes of `data`."""
        if data is None or key is None:
            return
        require_unless_slight((1 + 2 * copy) * self.cell_mean.nbytes, "storing the cells' weights")
        drop_columns(data, key)
        for name, suffix in _CELL_MATRICES.items():
            data.obsm[key + suffix] = getattr(self, name).copy() if copy else getattr(self, name)
        for name, suffix in _GENE_MATRICES.items():
            data.varm[key + suffix] = values = np.full((data.n_vars, self.n_patterns), np.nan, np.float32)
            values[genes.get_indexer(self.gene_names)] = getattr(self, name)
        add_evidence(self, data, key, genes.get_indexer(self.gene_names))
        add_count_terms(self, data, key, genes.get_indexer(self.gene_names))
        stored = {name: getattr(self, name) for name in (*_PLAIN, *_OF_COUNTS) if getattr(self, name) != ()} | {
            "model": self.model,
            self.misfit_name: self.misfit,
            "pattern_names": list(self.pattern_names),
            "trace": {column.name: column.to_numpy() for column in self.trace},
            "snapshots": {str(at.iteration): {"genes": at.genes, "cells": at.cells} for at in self.snapshots},
        }
        stored |= {name: vars(record) for name in ("settings", *_RECORDS) if (record := getattr(self, name))}
        if self.diagnostics.converged is not None:
            found = vars(self.diagnostics)
            stored["diagnostics"] = {name.replace("misfit", self.misfit_name): found[name] for name in found}
        if self.subsets:
            stored["subsets"] = vars(self.subsets) | {"sets": {str(n): s for n, s in enumerate(self.subsets.sets)}}
        data.uns[key] = encode(stored)
        add_columns(data, key)

    @classmethod
    def from_anndata(cls, data: anndata.AnnData, key: str = KEY) -> Self:
        """The result that `key_added=key` or `to_anndata` put into `data`, which is not changed.

        It has the annotations that `data` has now, such as later clusters and embeddings. If cells or genes have been
        taken out, it has the weights of the rest, with the misfit and diagnostics of the whole fit.
        """
        if key not in data.uns or f"{key}_top_share" not in data.varm:
            keys = (name.removesuffix("_top_share") for name in data.varm if name.endswith("_top_share"))
            raise InputError(f"this AnnData holds no factorization under {key!r}; it holds: {some(keys, 10)}")
        data = fresh_copy(annotations_of(data, None), None, layers=False)
        drop_columns(data, key)
        try:
            if (left_out := np.isnan(data.varm[key]).any(axis=1)).any():
                data = data[:, ~left_out].copy()
            return cls(
                **{name: data.obsm.pop(key + suffix) for name, suffix in _CELL_MATRICES.items()},
                **{name: data.varm.pop(key + suffix) for name, suffix in _GENE_MATRICES.items()},
                **_fields(decode(data.uns.pop(key))),
                **pop_evidence(data, key),
                **pop_count_terms(data, key),
                annotations=data,
            )
        except KeyError as error:
            raise InputError(f"the result lacks its {error}: another program may have rewritten it") from error


def _fields(stored: dict[str, Any]) -> dict[str, Any]:
    """Those of a fit that `uns` holds. Format version 1 knew only the published model, and so does not name it."""
    model = MODELS[stored.get("model", "cogaps")]
    snapshots = sorted(Snapshot(int(iteration), **at) for iteration, at in stored["snapshots"].items())
    found = stored.get("diagnostics", {})
    diagnostics = Diagnostics(**{name.replace(model.misfit_name, "misfit"): found[name] for name in found})
    if "model" not in stored and diagnostics.converged:  # Version 1 passed runs that had too few effective samples.
        diagnostics = diagnostics.judged()
    fields = {name: stored[name] for name in _PLAIN} | {
        "model": model.model,
        "misfit": stored[model.misfit_name],
        "pattern_names": list(map(str, stored["pattern_names"])),
        "trace": pl.DataFrame({name: stored["trace"][name] for name in model.trace_columns}),
        "snapshots": tuple(snapshots),
        "diagnostics": diagnostics,
        "settings": model.settings_kind(**stored["settings"]),
    }
    fields |= {name: stored[name] for name in _OF_COUNTS if name in stored}
    if "margin" in diagnostics.patterns.columns:
        fields["margins"] = diagnostics.patterns["margin"].to_numpy()
    if subsets := stored.get("subsets"):
        sets = [np.array(subsets["sets"][number]) for number in sorted(subsets["sets"], key=int)]
        fields["subsets"] = Subsets(**subsets | {"sets": sets})
    return fields | {name: kind(**stored[name]) for name, kind in _RECORDS.items() if name in stored}
