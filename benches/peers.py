"""Other imputers, each as a function from a sparse cells x genes matrix to values on the same linear scale.

They need `pip install magic-impute halra`, and get the preprocessing that their authors advise.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from cellgaps.data.sparse import Matrix
from cellgaps.metrics.matrices import divided, size_factors


def magic(matrix: Matrix) -> Any:
    from magic import MAGIC  # type: ignore[import-untyped]

    sizes = size_factors(matrix)
    smooth = MAGIC(verbose=-1, random_state=0).fit_transform(divided(matrix, sizes).sqrt().toarray())
    return smooth**2 * sizes[:, None]


def alra(matrix: Matrix) -> Any:
    from halra import halra  # type: ignore[import-untyped]

    sizes = size_factors(matrix)
    cells, genes = (np.arange(count).astype(str) for count in matrix.shape)
    filled, kept_cells, kept_genes = halra(divided(matrix, sizes).log1p(), cells, genes, verbose=False)
    entries = sp.coo_matrix(filled)  # without the empty cells and genes
    rows, columns = np.array(kept_cells, int)[entries.row], np.array(kept_genes, int)[entries.col]
    return sp.csr_matrix((np.expm1(entries.data) * sizes[rows], (rows, columns)), shape=matrix.shape)
