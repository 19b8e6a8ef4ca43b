"""Which column of a table names the cells."""

from collections.abc import Iterable, Sequence

from cellgaps.data.names import Names, are_numbers, some
from cellgaps.errors import InputError
from cellgaps.io.tables.headers import names_rows


def fullest_columns(rows: Iterable[Sequence[str]], names: Names, *, is_list: bool = False) -> list[int]:
    """The columns that hold the most of the `names`.

    Clusters are numbered too, so a column of numbers must hold over half of them, unless the table `is_list` of a few.
    """
    known, hits = set(names), dict[int, set[str]]()
    for row in rows:
        for column, field in enumerate(row):
            if field in known:
                hits.setdefault(column, set()).add(field)
    most = max(map(len, hits.values()), default=0)
    if not is_list and 2 * most <= len(names) and are_numbers(names):
        return []
    return sorted(column for column in hits if len(hits[column]) == most)


def key_column(tied: list[int], header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """Of columns that all name the cells, as row numbers and an ID both may, the one whose header says so."""
    titled = [column for column in tied if column < len(header) and header[column] and names_rows(header[column])]
    first, *others = titled or tied
    if any(row[first] != row[other] for other in others for row in rows):
        listed = some(header[column] if column < len(header) else "" for column in (first, *others))
        raise InputError(f"several columns could name the cells ({listed}): put the header 'cell' above the right one")
    return first
