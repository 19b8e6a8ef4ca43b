"""The result of `factorize`, and its layout in an AnnData."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, cast

import anndata
import numpy as np
import polars as pl

from cellgaps.cogaps.diagnostics.verdict import Diagnostics
from cellgaps.cogaps.posterior import Posterior, Snapshot
from cellgaps.cogaps.prepare import Given
from cellgaps.cogaps.settings import Settings
from cellgaps.cogaps.subsets.record import Subsets
from cellgaps.cogaps.transform import Transform
from cellgaps.data.annotated import annotations_of, fresh_copy
from cellgaps.data.names import Names, some
from cellgaps.errors import InputError
from cellgaps.patterns.choice import PatternChoice
from cellgaps.patterns.methods import Interpretation
from cellgaps.results.codec import save_result

KEY = "cogaps"

_CELL_MATRICES = {"cell_mean": "", "cell_sd": "_sd"}
_GENE_MATRICES = {"gene_mean": "", "gene_sd": "_sd", "top_share": "_top_share"}
_NUMBERS = {"chi_square": float, "n_samples": int, "seed": int, "sweeps_per_turn": int}


@dataclass(frozen=True, eq=False, repr=False)
class Factorization(Posterior, Interpretation):
    """Expression programmes (patterns), with the posterior mean and SD of every gene's and cell's weight in each."""

    pattern_names: list[str]
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, for the genes that were fitted. It has no X."""
    settings: Settings
    transform: Transform
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    source: Path | None = None
    choice: PatternChoice | None = None
    """The sweep that chose the number of patterns, after `-k auto`."""
    subsets: Subsets | None = None
    """The first pass, if the patterns are a consensus of subsets. `trace` is then the sum over the last pass."""
    given: Given | None = None
    """What tells the data that were fitted from other data. A result of R has none."""

    @property
    def patterns(self) -> pl.DataFrame:
        """For each pattern: its `share` of the fitted matrix, its `stability` (mean similarity to its partners in the
        other chains), how many chains it was `found_by`, and whether it is `empty`.

        In a consensus, `stability` is the mean correlation between the subsets' versions of a pattern, and in place of
        `found_by`, `support` is the share of the subsets that gave one.
        """
        return pl.DataFrame([pl.Series("pattern", self.pattern_names), *self.diagnostics.patterns])

    @property
    def n_patterns(self) -> int:
        return len(self.pattern_names)

    @property
    def gene_names(self) -> Names:
        return cast(Names, self.annotations.var_names)

    @property
    def cell_names(self) -> Names:
        return cast(Names, self.annotations.obs_names)

    def __repr__(self) -> str:
        size = f"{len(self.cell_mean):,} cells x {len(self.gene_mean):,} genes"
        state = {True: ", converged", False: ", not converged", None: ""}[self.diagnostics.converged]
        return f"Factorization({size}, {self.n_patterns} patterns, chi-square {self.chi_square:,.6g}{state})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_anndata()` as an .h5ad file that `cellgaps.load` and scanpy open."""
        save_result(self.to_anndata(), "Factorization", path, self.source)

    def to_anndata(self) -> anndata.AnnData:
        """The annotations, with the result added as by `factorize(key_added="cogaps")`."""
        data = fresh_copy(self.annotations, None, layers=False)
        self._add_to(data, KEY, np.ones(data.n_vars, np.bool_))
        return data

    def _add_to(self, data: anndata.AnnData, key: str, fitted_genes: np.ndarray) -> None:
        for name, suffix in _CELL_MATRICES.items():
            data.obsm[key + suffix] = getattr(self, name).copy()
        for name, suffix in _GENE_MATRICES.items():
            data.varm[key + suffix] = weights = np.full((data.n_vars, self.n_patterns), np.nan, np.float32)
            weights[fitted_genes] = getattr(self, name)
        data.uns[key] = {name: getattr(self, name) for name in _NUMBERS} | {
            "pattern_names": list(self.pattern_names),
            "mean_queue_length": dict(self.mean_queue_length),
            "trace": {column.name: column.to_numpy() for column in self.trace},
            "snapshots": {str(at.iteration): {"genes": at.genes, "cells": at.cells} for at in self.snapshots},
            "settings": _storable(asdict(self.settings)),
            "transform": _storable(asdict(self.transform)),
        }
        if self.diagnostics.converged is not None:
            data.uns[key]["diagnostics"] = _storable(vars(self.diagnostics))
        if self.given:
            data.uns[key]["given"] = _storable(self.given._asdict())
        if self.choice:
            data.uns[key]["choice"] = _storable(vars(self.choice))
        if self.subsets:
            sets = {str(number): members for number, members in enumerate(self.subsets.sets)}
            data.uns[key]["subsets"] = _storable(vars(self.subsets) | {"sets": sets})

    @classmethod
    def from_anndata(cls, data: anndata.AnnData, key: str = KEY) -> Self:
        """The result that `key_added=key` or `to_anndata` put into `data`, which is not changed.

        It has the annotations that `data` has now, such as later clusters and embeddings. If cells or genes have been
        taken out, it has the weights of the rest, with the chi-square and diagnostics of the whole fit.
        """
        if key not in data.uns or f"{key}_top_share" not in data.varm:
            keys = (name.removesuffix("_top_share") for name in data.varm if name.endswith("_top_share"))
            raise InputError(f"this AnnData holds no factorization under {key!r}; it holds: {some(keys, 10)}")
        data = fresh_copy(annotations_of(data, None), None, layers=False)
        if (left_out := np.isnan(data.varm[key]).any(axis=1)).any():
            data = data[:, ~left_out].copy()
        stored = data.uns.pop(key)
        snapshots = (Snapshot(int(iteration), **at) for iteration, at in stored["snapshots"].items())
        fields: dict[str, Any] = (
            {name: data.obsm.pop(key + suffix) for name, suffix in _CELL_MATRICES.items()}
            | {name: data.varm.pop(key + suffix) for name, suffix in _GENE_MATRICES.items()}
            | {name: kind(stored[name]) for name, kind in _NUMBERS.items()}
        )
        return cls(
            **fields,
            trace=pl.DataFrame(stored["trace"]).select("iteration", "atoms_genes", "atoms_cells", "chi_square"),
            snapshots=tuple(sorted(snapshots, key=lambda at: at.iteration)),
            mean_queue_length=_restored(stored["mean_queue_length"]),
            pattern_names=list(map(str, stored["pattern_names"])),
            annotations=data,
            settings=Settings(**_restored(stored["settings"])),
            transform=Transform(**_restored(stored["transform"])),
            diagnostics=Diagnostics(**_restored(stored.get("diagnostics", {}))),
            choice=PatternChoice(**_restored(stored["choice"])) if "choice" in stored else None,
            subsets=_restored_subsets(stored["subsets"]) if "subsets" in stored else None,
            given=Given(**_restored(stored["given"])) if "given" in stored else None,
        )


def _storable(fields: dict[str, Any]) -> dict[str, Any]:
    """.h5ad holds no tuples or Polars tables, and older readers no None."""

    def convert(value: Any) -> Any:
        if isinstance(value, pl.DataFrame):
            return value.to_numpy(structured=True)
        return list(value) if isinstance(value, tuple) else value

    return {name: convert(value) for name, value in fields.items() if value is not None}


def _restored_subsets(stored: dict[str, Any]) -> Subsets:
    sets, matrices = stored.pop("sets"), {name: stored.pop(name) for name in ("first_pass", "consensus")}
    return Subsets(sets=[sets[number] for number in sorted(sets, key=int)], **matrices, **_restored(stored))


def _restored(fields: dict[str, Any]) -> dict[str, Any]:
    def convert(array: np.ndarray) -> Any:
        if array.dtype.names:
            return pl.DataFrame({name: array[name].copy() for name in array.dtype.names}, nan_to_null=True)
        return tuple(array.tolist()) if array.ndim else array.item()

    return {name: convert(np.asarray(value)) for name, value in fields.items()}
