"""What is known of the cells beyond their expression."""

from typing import Any

import pandas as pd

from cellgaps.data.expression import Expression
from cellgaps.data.names import some
from cellgaps.data.scale import Scale
from cellgaps.errors import InputError
from cellgaps.evaluation.settings import EvaluateOptions
from cellgaps.io.side.labels import cell_values
from cellgaps.metrics.checks import Codes, label_codes, stage_numbers
from cellgaps.metrics.matrices import estimate_of, scale_of

MOST_LABELS = 1000


class Known:
    """The labels, times, batches and true values of the chosen `cells`. Each is None unless it was given."""

    def __init__(self, expression: Expression, asked: EvaluateOptions, cells: Codes) -> None:
        obs, time, truth = expression.annotations.obs, asked.time, asked.truth
        self.genes = expression.gene_names.to_list()
        self.groups = self.names = self.stages = self.batches = self.truth = None
        if asked.batch_key is not None:
            self.batches = label_codes(cell_values(asked.batch_key, obs, "batch_key").iloc[cells], "batch_key")
        if asked.labels is not None:
            labels = cell_values(asked.labels, obs, "labels").iloc[cells]
            self.groups, self.names = label_codes(labels, "labels"), list(labels.unique())
            if not self.groups.any():
                raise InputError("labels must have at least two different values")
            if (count := self.groups.max() + 1) > min(MOST_LABELS, len(cells) // 2):
                raise InputError(
                    f"labels has {count:,} different values for {len(cells):,} cells: are they cell types?"
                )
        if time is not None:
            self.stages = pd.Series(stage_numbers(cell_values(time, obs, "time"), "time")[cells]).rank(method="dense")
            if self.stages.max() == 1:
                raise InputError("time must have at least two different values")
        if truth is not None:
            full = estimate_of(_layer_or_data(truth, expression), "truth", expression)
            _check_same_scale(expression.scale, full)
            self.truth = full.matrix[cells]


def _check_same_scale(scale: Scale, truth: Expression) -> None:
    """True values are often smooth, and then show little of their scale. Only a plain difference is refused."""
    try:
        found = scale_of(truth, "auto")
    except InputError:
        return
    is_plain = found.kind != "log" or found.base is not None
    if is_plain and (found.is_linear, found.base) != (scale.is_linear, scale.base):
        raise InputError(f"the data are {scale}, but truth holds {found}: give both on the same scale")


def _layer_or_data(truth: Any, expression: Expression) -> Any:
    layers = expression.annotations.layers
    if not isinstance(truth, str) or (truth not in layers and "." in truth):
        return truth
    if truth not in layers:
        raise InputError(f"truth={truth!r} is not a layer; the layers are: {some(filter(None, layers), 20)}")
    return layers[truth]
