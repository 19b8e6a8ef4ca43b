//! The parts of a CoGAPS chain whose cells live on workers. `cellgaps.cogaps.sharded` carries their messages.

use cellgaps_core::cogaps;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::cogaps::{Floats, Settings, data, fields};
use crate::convert::CsrArrays;
use crate::job::{Job, catch_panic};

#[pyclass]
pub struct Lead {
    lead: cogaps::Lead,
    n_patterns: usize,
}

#[pymethods]
impl Lead {
    #[new]
    fn new(
        shape: [usize; 2],
        fixed: [Option<Floats<'_>>; 2],
        settings: Settings,
        seed: u64,
        n_shards: usize,
    ) -> PyResult<Self> {
        let ([n_cells, n_genes], options) = (shape, settings.options(fixed, seed, n_shards)?);
        Ok(Self {
            lead: catch_panic(|| cogaps::Lead::new(n_cells, n_genes, &options))?,
            n_patterns: options.n_patterns,
        })
    }

    #[getter]
    fn units_done(&self) -> u64 {
        self.lead.sweeps_done()
    }

    #[getter]
    fn is_finished(&self) -> bool {
        self.lead.is_finished()
    }

    #[getter]
    fn spans(&self) -> Vec<(usize, usize)> {
        self.lead.spans.iter().map(|cells| (cells.start, cells.end)).collect()
    }

    fn starts(&mut self, stored: Option<PyReadonlyArray1<'_, u8>>) -> PyResult<Vec<Vec<u8>>> {
        let stored = stored.as_ref().map(|stored| stored.as_slice()).transpose()?;
        catch_panic(|| self.lead.starts(stored))
    }

    fn receive_totals(&mut self, totals: Vec<PyBackedBytes>) -> PyResult<()> {
        catch_panic(|| self.lead.receive_totals(&totals))
    }

    fn order(&self) -> Vec<u8> {
        self.lead.order()
    }

    fn receive_report(&mut self, report: &[u8]) -> PyResult<()> {
        catch_panic(|| self.lead.receive_report(report))
    }

    fn step(&mut self, py: Python<'_>, job: &Job) -> PyResult<()> {
        job.run(py, |monitor| self.lead.step(monitor))
    }

    fn store<'py>(&self, py: Python<'py>, progress: Vec<PyBackedBytes>) -> PyResult<Bound<'py, PyArray1<u8>>> {
        Ok(py.detach(|| catch_panic(|| self.lead.store_with(&progress)))?.into_pyarray(py))
    }

    fn fit<'py>(&self, py: Python<'py>, fits: Vec<PyBackedBytes>) -> PyResult<Bound<'py, PyDict>> {
        fields(py, catch_panic(|| self.lead.fit_with(&fits))?, self.n_patterns)
    }
}

#[pyclass(frozen, module = "cellgaps._native")]
pub struct Shard(cogaps::Shard);

#[pymethods]
impl Shard {
    #[staticmethod]
    fn load(
        py: Python<'_>,
        matrix: CsrArrays<'_>,
        weights: Option<Floats<'_>>,
        start: &[u8],
        job: &Job,
    ) -> PyResult<Self> {
        let data = data(&matrix, &weights)?;
        job.run(py, |monitor| cogaps::Shard::from_start(data, start, monitor)).map(Self)
    }

    fn totals(&self) -> Vec<u8> {
        self.0.totals_message()
    }

    fn obeying(&self, py: Python<'_>, order: &[u8], job: &Job) -> PyResult<Self> {
        job.run(py, |monitor| self.0.obeying(order, monitor)).map(Self)
    }

    fn report(&self, py: Python<'_>, order: &[u8], job: &Job) -> PyResult<Vec<u8>> {
        job.run(py, |monitor| self.0.report(order, monitor))
    }

    fn progress(&self, py: Python<'_>, order: &[u8], job: &Job) -> PyResult<Vec<u8>> {
        job.run(py, |_| self.0.progress_message(order))
    }

    fn fit(&self, py: Python<'_>, order: &[u8], job: &Job) -> PyResult<Vec<u8>> {
        job.run(py, |monitor| self.0.fit_message(order, monitor))
    }

    /// Dask pickles a shard to move it to another worker, or to disk.
    #[new]
    fn unpickled(py: Python<'_>, pickled: &[u8]) -> PyResult<Self> {
        py.detach(|| catch_panic(|| cogaps::Shard::from_message(pickled))).map(Self)
    }

    fn __getnewargs__(&self, py: Python<'_>) -> (Vec<u8>,) {
        (py.detach(|| self.0.to_message()),)
    }

    /// From this, Dask judges whether moving it is worth the time.
    fn __sizeof__(&self) -> usize {
        self.0.n_bytes()
    }
}
