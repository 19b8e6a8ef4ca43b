"""Finds the rows and columns of numbers that annotate a table, such as patients' numbers, and sets them aside."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, dropwhile, takewhile
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.names import Names, some
from cellgaps.data.sparse import Matrix
from cellgaps.io.tables.headers import annotates_cells
from cellgaps.io.tables.sampling import lacks_sampling_noise

log = logging.getLogger("cellgaps")

_ABOUT_CELLS = re.compile(
    "age|animal|area|barcode|batch|cells|class|clusters?|condition|counts?|day|depth|donor|doublet|gender|genes|genotype"
    "|group|ident|individual|label|lane|malignant|mito|mouse|patient|pct|percent|phase|plate|pseudotime|reads|replicate"
    "|run|sample|score|sex|size|stage|subject|time|timepoint|tissue|treatment|tsne|tumou?r|type|umap|umis?|volume|well"
)
_ABOUT_GENES = re.compile("basemean|entrez|exons?|fdr|content|len|length|logfc|padj|pval|pvalue|strand|variance|width")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOWER_CASE_WORD = re.compile("[a-z]{3}")
_SHORT_SYMBOL = re.compile(r"[A-Za-z]{3}-?\d+")  # the worm has sex-1, and yeast has AGE1
_DIGITS = re.compile(r"\d+")
_MOST_AT_AN_EDGE = 50
_GENES_TO_COMPARE, _CELLS_TO_TEST = 20, 3000
_FEWEST_VALUES = 10
_RARE = 0.02


def describes_cells(name: str) -> bool:
    """Whether a name holds a word such as "patient" or "percent", which no gene's does."""
    return _has_word(name, _ABOUT_CELLS) or annotates_cells(name)


def annotation_positions(values: Matrix, cell_names: Names, gene_names: Names) -> tuple[list[int], list[int]]:
    """The positions of the false cells, which annotate the genes, and of the false genes, which annotate the cells."""

    def describes_genes(position: int) -> bool:
        return _has_word(cell_names[position], _ABOUT_GENES) and not any(map(str.isdigit, cell_names[position]))

    return sorted(chain.from_iterable(_at_edges(len(cell_names), describes_genes))), _false_genes(values, gene_names)


def without_annotations(
    values: Matrix, obs: pd.DataFrame, var: pd.DataFrame
) -> tuple[Matrix, pd.DataFrame, pd.DataFrame]:
    """Moves them out of the cells x genes `values`, and into `obs` and `var`."""
    cells, genes = annotation_positions(values, obs.index, var.index)
    if not genes and not cells:
        return values, obs, var
    log.warning("kept beside the matrix, as annotations: %s", some([*var.index[genes], *obs.index[cells]], 10))
    obs = obs.assign(**{var.index[gene]: _plain(values[:, [gene]]) for gene in genes})
    var = var.assign(**{obs.index[cell]: _plain(values[[cell]]) for cell in cells})
    kept_cells, kept_genes = np.delete(np.arange(len(obs)), cells), np.delete(np.arange(len(var)), genes)
    return values[kept_cells][:, kept_genes], obs.iloc[kept_cells], var.iloc[kept_genes]


def _false_genes(values: Matrix, names: Names) -> list[int]:
    """A name that is no known word must stand out among the genes. So do transgenes, which their values tell apart."""
    styles = Counter(map(_style, names))
    most = max(_RARE * len(names), min(len(names) // 8, 8))
    rare = {style for style, count in styles.items() if count <= most and style != "symbol"}
    sample = values.data[:: values.nnz // 10_000 + 1]
    whole_share = _whole_share(sample)

    is_label = _test_for_labels(values, names)

    def is_suspect(position: int) -> bool:
        if describes_cells(names[position]) or _style(names[position]) in rare or is_label(position):
            return True
        # Among values that are hardly ever whole, no gene is whole in most cells, whatever it is called.
        column = values[:, [position]].data if whole_share < _RARE else sample[:0]
        return len(column) >= max(values.shape[0] / 2, _FEWEST_VALUES) and _whole_share(column) == 1

    def is_certain(position: int) -> bool:
        is_named_so = describes_cells(names[position]) or _style(names[position]) == "phrase"
        return is_named_so or is_label(position) or _is_unlike_expression(values, position, whole_share)

    found = {position for position, name in enumerate(names) if annotates_cells(name)}
    for run in _at_edges(len(names), is_suspect):
        found.update(dropwhile(lambda position: not is_certain(position), reversed(run)))
    return sorted(found) if len(found) < len(names) else []


def _test_for_labels(values: Matrix, names: Names) -> Callable[[int], bool]:
    """Gives a test of whether a column's numbers cannot be counts, although those of the genes in the middle can."""
    values = values[:: values.shape[0] // _CELLS_TO_TEST + 1] if values.shape[0] > _CELLS_TO_TEST else values

    @cache
    def is_noiseless(position: int) -> bool:
        return lacks_sampling_noise(values[:, [position]].toarray().ravel())

    @cache
    def genes_are_counted() -> bool:
        """Values that were capped, rounded or made up may lack the noise too. That shows best in abundant genes."""
        inner = np.arange(len(names) // 4, len(names) - len(names) // 4)
        abundant = inner[np.argsort(-values.getnnz(axis=0)[inner], kind="stable")[:_GENES_TO_COMPARE]]
        return len(abundant) >= _FEWEST_VALUES and sum(map(is_noiseless, abundant)) <= len(abundant) // 10

    def is_of_the_series(position: int) -> bool:
        stem, others = _DIGITS.sub("0", names[position]), names[:: len(names) // 100 + 1]
        return 2 * sum(_DIGITS.sub("0", name) == stem for name in others) > len(others)

    return lambda position: not is_of_the_series(position) and is_noiseless(position) and genes_are_counted()


def _at_edges(count: int, is_suspect: Callable[[int], bool]) -> Iterator[list[int]]:
    """The runs of suspects from both ends inwards. One that never ends is the matrix: Cluster-1, Cluster-2."""
    for positions in (range(count), range(count)[::-1]):
        edge = positions[:_MOST_AT_AN_EDGE]
        run = list(takewhile(is_suspect, edge))
        if len(run) < len(edge):
            yield run


def _has_word(name: str, words: re.Pattern[str]) -> bool:
    spellings = [name, *_WORD.findall(name)]
    return any(words.fullmatch(word.lower()) for word in spellings) and not _SHORT_SYMBOL.fullmatch(name)


def _style(name: str) -> str:
    if " " in name or "=" in name or "%" in name:
        return "phrase"
    if "_" in name and _LOWER_CASE_WORD.search(name):
        return "variable"
    if name.isupper() or not name.replace("_", "").replace(".", "").isalpha():
        return "symbol"
    return "lower" if name[0].islower() else "capitalised"


def _is_unlike_expression(values: Matrix, position: int, whole_share: float) -> bool:
    """Whether a column is never zero in a sparse matrix, is a flag, or differs from the matrix in being whole."""
    column = values[:, [position]].data
    if len(column) < _FEWEST_VALUES:
        return False
    is_full = len(column) == values.shape[0] and 2 * values.nnz < values.shape[0] * values.shape[1]
    is_flag = (column == 1).all() and len(column) ** 2 > 6 * values.shape[0]  # counts that common would include twos
    whole = _whole_share(column)
    return bool(is_full or is_flag or (whole == 1 and whole_share < 0.5) or (whole < 0.5 and whole_share > 0.9))


def _whole_share(numbers: npt.NDArray[Any]) -> float:
    return np.count_nonzero(numbers == np.rint(numbers)) / max(len(numbers), 1)


def _plain(line: Matrix) -> npt.NDArray[Any]:
    numbers = line.toarray().ravel()
    is_whole = (numbers == np.rint(numbers)).all() and np.abs(numbers).max() < 2**53
    return numbers.astype(np.int64) if is_whole else numbers
