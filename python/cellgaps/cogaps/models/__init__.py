"""The noise models. Each is a kind of `Problem`."""

from cellgaps.cogaps.models.counts import CountProblem
from cellgaps.cogaps.models.normal import NormalProblem
from cellgaps.cogaps.problem import Problem

MODELS: dict[str, type[Problem]] = {kind.model: kind for kind in (CountProblem, NormalProblem)}
