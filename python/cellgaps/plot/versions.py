"""Several versions of one dataset, such as before and after imputation, made ready to draw side by side."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd

from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_values
from cellgaps.metrics.matrices import estimate_of, scale_of

Named: TypeAlias = Mapping[str, Any]


class Versions:
    """The names, annotations and scale are those of `reference`, or else of the first version."""

    def __init__(self, versions: Named, scale: str, reference: Any = None) -> None:
        if not isinstance(versions, Mapping) or not versions:
            raise InputError('give the matrices as a dict of titles, such as {"before": data, "after": imputed}')
        self.reference = estimate_of(next(iter(versions.values())) if reference is None else reference, "the data")
        self.scale = scale_of(self.reference, scale)
        self.matrices: dict[str, Matrix] = {
            str(title): estimate_of(data, repr(title), self.reference).matrix for title, data in versions.items()
        }

    def __len__(self) -> int:
        return len(self.matrices)

    def values(self, source: CellValues, what: str) -> "pd.Series[Any]":
        return cell_values(source, self.reference.annotations.obs, what)

    def categories(self, source: CellValues, what: str) -> "pd.Categorical[Any]":
        return pd.Categorical(self.values(source, what)).remove_unused_categories()
