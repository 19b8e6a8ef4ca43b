"""Files: saved, streamed, and written by the command; and checkpoints."""

import _thread
import multiprocessing
import sys
import threading
import time

import anndata
import numpy as np
import pytest

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.jobs import imputing, stream
from cellgaps.running.checkpoint import Checkpoint


def test_a_saved_result_loads_as_it_was(imputed, same, tmp_path):
    imputed.save(tmp_path / "out.h5ad")
    loaded = cg.load(tmp_path / "out.h5ad")
    assert same(loaded.matrix, imputed.matrix)
    assert same(loaded.filled, imputed.filled)
    assert loaded.cells.equals(imputed.cells)
    assert loaded.options == imputed.options


@pytest.mark.parametrize(
    ("preset", "suffix", "read"), [("denoise", ".h5ad", anndata.read_h5ad), ("default", ".zarr", anndata.read_zarr)]
)
def test_a_streamed_file_holds_what_a_saved_one_does(data, same, tmp_path, monkeypatch, preset, suffix, read):
    monkeypatch.setattr(stream, "BUFFER_BYTES", 1)
    data.X = data.X.astype(np.float64) / 3
    options = {"preset": preset, "seed": 0, "threads": 1}
    cells = cg.impute_to_file(data, tmp_path / f"streamed{suffix}", **options)
    result = cg.impute(data, **options)
    result.save(tmp_path / f"saved{suffix}")
    streamed, saved = read(tmp_path / f"streamed{suffix}"), read(tmp_path / f"saved{suffix}")
    assert cells.equals(result.cells)
    assert same(streamed.X, result.matrix)
    assert sorted(streamed.layers, key=str) == sorted(saved.layers, key=str)
    assert all(same(streamed.layers[name], saved.layers[name]) for name in saved.layers)
    assert streamed.obs.equals(saved.obs)
    assert streamed.uns.keys() == saved.uns.keys()
    assert streamed.uns["imputation"] == saved.uns["imputation"]


def test_an_imputed_file_can_be_imputed_again(data, tmp_path):
    cg.impute_to_file(data, tmp_path / "once.h5ad", seed=0)
    cells = cg.impute_to_file(tmp_path / "once.h5ad", tmp_path / "twice.h5ad", seed=0)
    assert cg.load(tmp_path / "twice.h5ad").cells.equals(cells)


def test_a_failed_stream_leaves_no_file(data, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(stream, "BUFFER_BYTES", 1)
    monkeypatch.setattr(stream, "filled_matrix", fail)
    with pytest.raises(OSError, match="disk is full"):
        cg.impute_to_file(data, tmp_path / "out.h5ad", threads=1)
    assert not list(tmp_path.iterdir())


def test_streaming_refuses_what_it_cannot_do(data, tmp_path):
    cg.write(data, source := tmp_path / "in.h5ad")
    with pytest.raises(cg.InputError, match="is an input"):
        cg.impute_to_file(source, source)
    with pytest.raises(cg.InputError, match="different files"):
        cg.impute_to_file(source, tmp_path / "out.h5ad", checkpoint=tmp_path / "out.h5ad")
    with pytest.raises(cg.InputError, match="no place for the SDs"):
        cg.impute_to_file(source, tmp_path / "out.csv", preset="denoise", sd=True)
    with pytest.raises(cg.InputError, match="no option 'key_added'"):
        cg.impute_to_file(source, tmp_path / "out.h5ad", key_added="x")


@pytest.mark.parametrize("name", ["out.h5ad", "out.parquet"])
def test_the_command_gives_what_the_function_does(data, same, tmp_path, name):
    cg.write(data, source := tmp_path / "in.h5ad")
    options = ["--seed", "4", "-k", "4", "--batch-key", "label", "--min-chance", "0.2"]
    assert main(["impute", str(source), "-o", str(tmp_path / name), *options]) == 0
    assert same(cg.read(tmp_path / name).X, cg.impute(data, seed=4, k=4, batch_key="label", min_chance=0.2).matrix)


def test_the_command_never_replaces_its_input(data, tmp_path, capsys):
    cg.write(data, source := tmp_path / "in.h5ad")
    assert main(["impute", str(source), "-o", str(source)]) == 2
    assert "is an input" in capsys.readouterr().err


@pytest.fixture
def computed(monkeypatch):
    """The size of each block that is computed, as opposed to read from a checkpoint."""
    sizes, append = [], Checkpoint.append
    monkeypatch.setattr(Checkpoint, "append", lambda *given: (sizes.append(len(given[1])), append(*given)))
    return sizes


@pytest.mark.parametrize(
    ("damage", "redone"),
    [
        (lambda kept: kept, []),
        (lambda kept: kept[:-100], [44]),
        (lambda kept: kept[: len(kept) // 2] + b"?!" + kept[len(kept) // 2 + 2 :], [128, 44]),
        (lambda kept: kept[:5], [128, 128, 44]),
    ],
)
def test_a_resumed_run_does_only_the_rest(data, same, tmp_path, monkeypatch, computed, damage, redone):
    first = cg.impute(data, checkpoint=tmp_path / "run", threads=1)
    journal = tmp_path / "run.cells"
    journal.write_bytes(damage(journal.read_bytes()))
    monkeypatch.delattr(imputing, "learn")
    for expected in (redone, []):
        computed.clear()
        resumed = cg.impute(data, checkpoint=tmp_path / "run", threads=1)
        assert computed == expected
        assert same(resumed.matrix, first.matrix)
        assert resumed.cells.equals(first.cells)
        assert resumed.seed == first.seed


def test_cells_left_by_another_run_are_not_reused(data, same, tmp_path):
    cg.impute(data, checkpoint=tmp_path / "run", seed=0)
    (tmp_path / "run").unlink()
    assert same(cg.impute(data, checkpoint=tmp_path / "run", seed=0, k=3).matrix, cg.impute(data, seed=0, k=3).matrix)


def test_a_checkpoint_of_another_run_is_refused(data, tmp_path):
    cg.impute(data, checkpoint=tmp_path / "run", seed=0)
    for options, message in [({"seed": 1}, "seed=0"), ({"k": 3}, "k=5"), ({"layer": "truth"}, "other data")]:
        with pytest.raises(cg.InputError, match=message):
            cg.impute(data, checkpoint=tmp_path / "run", **options)
    (tmp_path / "other.cells").write_text("someone's list of cells")
    with pytest.raises(cg.InputError, match="not part of a cellgaps checkpoint"):
        cg.impute(data, checkpoint=tmp_path / "other")
    assert (tmp_path / "other.cells").read_text() == "someone's list of cells"


def test_ctrl_c_ends_a_run_that_would_take_an_hour(data, tmp_path):
    def interrupt_once_imputing():
        while not (tmp_path / "run").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_once_imputing, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        cg.impute(data, k=14, p=14, tolerance=0, max_steps=10_000, checkpoint=tmp_path / "run")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_can_impute(data, imputed):
    child = multiprocessing.get_context("fork").Process(target=cg.impute, args=(data,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_filled_zeros_that_another_program_stored_as_numbers_come_back():
    result = cg.impute(cg.simulate(60, 200, seed=0), seed=0)
    data = result.to_anndata()
    data.layers["imputation_filled"] = numbers = result.filled.astype(np.float64)
    numbers.data[0] = 0
    found = cg.Imputation.from_anndata(data)
    assert (found.filled.dtype, (found.filled != result.filled).nnz) == (np.bool_, 1)
    assert found.cells["filled"].sum() == found.filled.nnz == numbers.nnz - 1
