"""The one judgement of a matrix's scale, from what the user states, what the values show and what the file records."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from cellgaps.data.evidence import FEWEST_CELLS, Evidence, to_counts
from cellgaps.data.rows import RowBlocks
from cellgaps.data.scale import LARGEST_LOGARITHM, LOG_ADVICE, Kind, Scale, ScaleName, check_logarithm
from cellgaps.data.sparse import with_values
from cellgaps.errors import InputError

SAMPLED_CELLS = 200

_BASES = {"ln": math.e, "log2": 2.0, "log10": 10.0}
_LARGEST_USUAL_LOGARITHM = 20  # log2 of a million
_NO_COUNT = np.array(1e8)  # no gene has as many reads in one cell
_LINEAR, _ROOT, _COUNTS = Scale("scaled"), Scale("sqrt"), Scale("counts", holds_counts=True)
_LOGS = [Scale("log", base) for base in _BASES.values()]
_ANY = [_LINEAR, *_LOGS, _ROOT]


def judge(rows: RowBlocks, stated: ScaleName, uns: Mapping[str, Any], layer: str | None) -> Scale:
    """What the user `stated` holds. A record in `uns` may be stale, so it decides only what the values leave open."""
    if stated == "counts":
        return _COUNTS
    sample = Evidence(rows.sample(SAMPLED_CELLS))
    scale = _judged(sample, stated, _recorded(uns, layer), is_recorded_for_x=layer is None)
    if scale.kind == "counts" or (scale.kind == "log" and scale.base is None):
        return scale
    return replace(scale, total=float(np.median(sample.totals(scale.to_linear))))


def _judged(sample: Evidence, stated: ScaleName, recorded: Scale | None, *, is_recorded_for_x: bool) -> Scale:
    if stated == "linear" or (stated == "auto" and (sample.whole_cells.all() or sample.largest > LARGEST_LOGARITHM)):
        return _unlogged(sample, recorded, [_LINEAR] if stated == "linear" else [_LINEAR, _ROOT])
    if stated == "auto":
        return _small_values(sample, recorded, is_recorded_for_x=is_recorded_for_x)
    base = _BASES.get(stated) if isinstance(stated, str) else stated
    if stated != "sqrt":
        check_logarithm(sample.largest, base or math.e)
    if stated == "log":
        return _plain(sample, _LOGS) or Scale("log", (recorded and recorded.base) or _likely_base(sample) or math.e)
    scale = Scale("log", base) if base else _ROOT
    return _plain(sample, [scale]) or scale


def _recorded(uns: Mapping[str, Any], layer: str | None) -> Scale | None:
    """What `impute` noted of the matrix that it wrote, or scanpy's note that it has taken a logarithm."""
    note = uns.get("log1p")
    if layer is not None or note is None:  # `impute` removes the note from an X that is not logged
        with suppress(KeyError, TypeError, ValueError, IndexError):
            options = json.loads(uns[layer or "imputation"]["options"])
            kind: Kind = "log" if options["log_base"] else options["scale_kind"]
            return Scale(kind, options["log_base"], holds_counts=kind == "counts")
    if not isinstance(note, Mapping):
        return None
    base = note.get("base")
    return Scale("log", float(base) if isinstance(base, Real) and float(base) > 1 else math.e)


def _unlogged(sample: Evidence, recorded: Scale | None, candidates: list[Scale]) -> Scale:
    if sample.whole_cells.all() and not _is_rounded(sample):
        return _COUNTS
    if len(candidates) > 1:
        _refuse_counts_among_logarithms(sample)
    if plain := _plain(sample, candidates):
        return plain
    if recorded and recorded.is_linear:
        return recorded
    return _COUNTS if _near_whole(sample) or sample.grows_with_depth or _is_unnormalised(sample) else Scale("other")


def _small_values(sample: Evidence, recorded: Scale | None, *, is_recorded_for_x: bool) -> Scale:
    """Values that are low enough to be logarithms, and are not all whole."""
    _refuse_counts_among_logarithms(sample)
    if plain := _plain(sample, _ANY):
        return plain
    has_long_tail = sample.largest > max(_LARGEST_USUAL_LOGARITHM, 10 * float(np.median(sample.values)))
    if has_long_tail or (recorded and recorded.is_linear):
        return _unlogged(sample, recorded, [_LINEAR])
    if _near_whole(sample):
        if recorded and is_recorded_for_x:
            raise _mixed(f"the file records that X holds {recorded}, but its values lie close to whole numbers")
        return _COUNTS
    if recorded and (is_recorded_for_x or not sample.grows_with_depth):
        return recorded
    if sample.grows_with_depth:
        raise _mixed("the values are as low as logarithms, but grow with the depth of a cell as counts do")
    base = _likely_base(sample)
    if not base and _is_unnormalised(sample) and sample.largest > 50 * np.median(sample.values):
        raise _mixed("the values are as low as logarithms, but the cells' totals vary as those of denoised counts do")
    return Scale("log", base)


def _plain(sample: Evidence, candidates: list[Scale]) -> Scale | None:
    """The candidate under which a cell's values are multiples of one molecule or nearly so, or totals are equal."""
    found = _by_steps(sample, candidates)
    spreads = {scale: sample.spread(scale.to_linear) for scale in ([found] if found else candidates)}
    best, *others = sorted(spreads, key=spreads.__getitem__)
    has_total = spreads[best] < 0.005 and all(spreads[other] > 5 * spreads[best] + 1e-4 for other in others)
    if not found and not has_total:
        return _unscaled(sample, candidates)
    if found == _LINEAR and np.mean(abs(sample.commonest - 1).min(axis=1) < 1e-3) > 0.8:
        return _COUNTS
    counts, is_whole = to_counts(with_values(sample.cells, best.to_linear(sample.values)))
    # FPKM that was rounded to one decimal has steps too, but far fewer values on the lowest of them.
    holds_counts = bool(found and is_whole.mean() > 0.9 and np.mean(counts == 1) > 0.06)
    unscaled = None if holds_counts else _unscaled(sample, [best])
    return unscaled or replace(best, has_equal_totals=has_total, holds_counts=holds_counts)


def _unscaled(sample: Evidence, candidates: list[Scale]) -> Scale | None:
    """The candidate that is a logarithm or root of corrected counts."""
    piled = _by_piles(sample)
    if piled is None or piled.is_linear or piled not in candidates:
        return None
    return replace(piled, holds_counts=True, is_unscaled=True)


def _by_steps(sample: Evidence, candidates: list[Scale]) -> Scale | None:
    if len(sample.commonest) < max(sample.cells.shape[0] / 5, 1):
        return None
    errors = np.array([sample.step_errors(scale.to_linear) for scale in candidates])
    best = int(np.median(errors, axis=1).argmin())
    if np.median(errors[best]) > 0.02:
        return None
    dissent = ((errors < 1e-3) & (errors[best] > 0.05)).sum(axis=1)
    if dissent.max() > max(errors.shape[1] / 10, 3):
        names = (str(candidates[which]).removesuffix(" scaled by cell") for which in (best, int(dissent.argmax())))
        raise _two_scales(*names)
    return candidates[best]


def _by_piles(sample: Evidence) -> Scale | None:
    """The scale of corrected counts that were never scaled by cell.

    A correction takes a part off each whole count, which leaves a pile of values with a sharp upper edge. One molecule
    is 1 as a count, as a root and as a logarithm to base 2, so the piles at two, three and four must tell these apart.
    """
    possible = (scale for scale in _ANY if scale.from_linear(_NO_COUNT) > sample.largest)
    edges = {scale: scale.from_linear(np.arange(1.0, 5)) for scale in possible}
    piles = {scale: (sample.pile_under(at[:1]), sample.pile_under(at[1:])) for scale, at in edges.items()}
    return max((scale for scale in piles if all(piles[scale])), key=lambda scale: sum(piles[scale]), default=None)


def _refuse_counts_among_logarithms(sample: Evidence) -> None:
    largest = sample.cells.max(axis=1).toarray().ravel()
    counted, is_low = sample.whole_cells & (largest > 3), ~sample.whole_cells & (largest < _LARGEST_USUAL_LOGARITHM)
    few = max(len(largest) / 20, 2)
    if min(is_low.sum(), (counted | (largest > LARGEST_LOGARITHM)).sum()) > few:
        low = Evidence(sample.cells[is_low])
        judged = _plain(low, _ANY) or (Scale("log") if counted.sum() > few and not _near_whole(low) else _COUNTS)
        if not judged.is_linear:
            raise _two_scales("linear values", str(judged))


def _is_rounded(sample: Evidence) -> bool:
    """Whole numbers with equal totals are rarefied counts, unless no value is low or the total is a million."""
    is_per_million = math.isclose(np.median(sample.totals(_LINEAR.to_linear)), 1e6, rel_tol=0.01)
    return (sample.lowest >= 10 or is_per_million) and sample.spread(_LINEAR.to_linear) < 0.005


def _near_whole(sample: Evidence) -> bool:
    """Removing ambient RNA, or sharing out ambiguous reads, leaves most counts near where they were."""
    is_near = sample.nearness_to(1) > 0.3 and (sample.nearness_to(2) > 0.15 or sample.grows_with_depth)
    return is_near or _by_piles(sample) == _LINEAR


def _is_unnormalised(sample: Evidence) -> bool:
    """Deep or denoised counts show no steps. But their totals vary with depth, where those of FPKM vary little."""
    if sample.cells.shape[0] < FEWEST_CELLS:
        return False
    spread = sample.spread(_LINEAR.to_linear)
    is_shallow = float(np.median(sample.values)) < 1
    return spread > 0.45 or (spread > 0.15 and (is_shallow or sample.follows_depth(sample.totals(_LINEAR.to_linear))))


def _likely_base(sample: Evidence) -> float | None:
    """For cells that have lost some genes since they were scaled, or whose totals were never equal."""
    totals = {scale.base: sample.totals(scale.to_linear) for scale in _LOGS}
    possible = [base for base in totals if np.median(totals[base]) < 1e7]  # no usual unit is finer than per million
    for base in possible:
        ceiling = 10 ** np.ceil(np.log10(totals[base].max() / 1.005))
        if 1e4 <= ceiling <= 1e6 and np.median(totals[base]) > 0.9 * ceiling:
            return base
    return possible[0] if len(possible) == 1 else None


def _mixed(cause: str) -> InputError:
    return InputError(f"{cause}. Say which they are: scale='counts', or {LOG_ADVICE} (--scale on the command line).")


def _two_scales(first: str, second: str) -> InputError:
    return InputError(
        f"some cells hold {first} and others {second}, as when data sets are joined after different steps. Bring them"
        " to one scale, or state one for all with scale= (--scale on the command line)."
    )
