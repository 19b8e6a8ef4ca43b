//! What the chains of all models have in common, for Python.

use std::time::Duration;

use cellgaps_core::{cogaps, counts};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::job::{Job, catch_panic};

pub enum Model {
    Normal(Box<cogaps::Chain>),
    Counts(Box<counts::Chain>),
}

/// Runs the same code on the chain of either model.
macro_rules! with_chain {
    ($model:expr, |$chain:ident| $body:expr) => {
        match $model {
            Model::Normal($chain) => $body,
            Model::Counts($chain) => $body,
        }
    };
}

/// A fit that can be stopped, stored and resumed at any moment. Each model has a subclass, which only starts it.
#[pyclass(subclass)]
pub struct AnyChain {
    pub model: Model,
    pub n_patterns: usize,
}

#[pymethods]
impl AnyChain {
    #[getter]
    fn units_done(&self) -> u64 {
        with_chain!(&self.model, |chain| chain.units_done())
    }

    #[getter]
    fn is_finished(&self) -> bool {
        with_chain!(&self.model, |chain| chain.is_finished())
    }

    fn advance(&mut self, py: Python<'_>, job: &Job, seconds: f64) -> PyResult<()> {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        job.run(py, |monitor| with_chain!(&mut self.model, |chain| chain.advance(time, monitor)))
    }

    fn store<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<u8>> {
        py.detach(|| with_chain!(&self.model, |chain| chain.store())).into_pyarray(py)
    }

    fn restore(&mut self, stored: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        let stored = stored.as_slice()?;
        catch_panic(|| with_chain!(&mut self.model, |chain| chain.restore(stored)))
    }

    fn fit<'py>(&self, py: Python<'py>, job: &Job) -> PyResult<Bound<'py, PyDict>> {
        match &self.model {
            Model::Normal(chain) => {
                crate::cogaps::fields(py, job.run(py, |monitor| chain.fit(monitor))?, self.n_patterns)
            }
            Model::Counts(chain) => crate::counts::fields(py, job.run(py, |_| chain.found())?, self.n_patterns),
        }
    }
}
