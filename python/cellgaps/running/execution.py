"""One object for how a call runs: its seed, threads, progress bars, executor and checkpoint."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

from cellgaps import _native
from cellgaps.data.rows import RowBlocks
from cellgaps.io.files import as_path, is_path
from cellgaps.io.ledger import ledger, one_call
from cellgaps.io.signals import sigterm_as_exit
from cellgaps.memory import budget, budgeted
from cellgaps.options import RunOptions, resolve_seed, resolve_threads
from cellgaps.progress import Advance, progress_bar, showing
from cellgaps.running.checkpoint import Checkpoint, Header, read_checkpoint
from cellgaps.running.shards import Shards
from cellgaps.running.tasks import Workers


class Execution(ExitStack):
    """Use it as `with Execution.of(locals()) as execution:` around the whole of a public call."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.asked = asked = RunOptions(**options)
        self.seed, self.threads = resolve_seed(asked.seed), resolve_threads(asked.threads)
        self.workers = None if asked.executor is None else Workers(asked.executor, asked.threads)
        self._shards = WeakValueDictionary[int, Shards]()

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Takes the `RunOptions` from a call's arguments, and ignores the rest."""
        return cls(**RunOptions.among(arguments))

    def __enter__(self) -> Self:
        self.enter_context(one_call())
        self.enter_context(showing(self.asked.progress))
        self.enter_context(budgeted(self.asked.max_memory, has_workers=bool(self.workers and self.workers.client)))
        return self

    @contextmanager
    def bar(self, label: str, total: int, unit: str, *, done: int = 0) -> Iterator[Advance]:
        with showing(self.asked.progress), progress_bar(label, total, unit, done=done) as advance:
            yield advance

    def job(self, advance: Advance = lambda _done: None) -> _native.Job:
        """What a long call to the Rust core needs in order to run on this machine."""
        return _native.Job(self.threads, advance)

    def shards(self, rows: RowBlocks, *, here: bool = False) -> Shards:
        """For passes over every cell. Dask's workers keep their rows for as long as anyone holds the result.

        With `here`, the passes run in this process, as suits light work on rows that are in its memory.
        """
        made = Shards(rows, self.threads, None if here else self.workers, budget().max_memory)
        return made if here else self._shards.setdefault(id(rows), made)

    def stored(self) -> Header | None:
        """What the call's checkpoint was made with, if it exists. An option left at "auto" can then follow it."""
        name = self.asked.checkpoint
        return read_checkpoint(as_path(name))[0] if is_path(name) and zipfile.is_zipfile(as_path(name)) else None

    def resume(
        self, job: str, options: Mapping[str, object], data: Callable[[], Mapping[str, str]], *inputs: Path | None
    ) -> Checkpoint:
        """Opens the call's checkpoint and takes up its seed, so read `self.seed` only afterwards.

        The file must have been made with these `options`, which must suit JSON, and from the same data. `data()` maps
        the name of each input to its fingerprint. If no checkpoint was asked for, the one returned keeps nothing.
        """
        checkpoint = Checkpoint(self.seed)
        for source in filter(None, inputs):
            ledger().read(source)
        if self.asked.checkpoint is not None:
            self.enter_context(checkpoint.opened(self.asked.checkpoint, Header(job, options, data()), self.asked.seed))
            self.enter_context(sigterm_as_exit())
        self.seed = checkpoint.seed
        return checkpoint
