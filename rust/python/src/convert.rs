//! Conversions between Python's objects and the core's.

use cellgaps_core::Error;
use cellgaps_core::numeric::sparse::Csr;
use numpy::{IntoPyArray, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::import_exception!(cellgaps.errors, InputError);

pub fn to_python_error(error: Error) -> PyErr {
    match error {
        Error::Invalid(problem) => InputError::new_err(problem),
        other => PyRuntimeError::new_err(other.to_string()),
    }
}

/// The arrays of `cellgaps.data.sparse.NativeCsr`, borrowed.
#[derive(FromPyObject)]
pub struct CsrArrays<'py> {
    offsets: PyReadonlyArray1<'py, u64>,
    columns: PyReadonlyArray1<'py, u32>,
    values: PyReadonlyArray1<'py, f32>,
    n_columns: usize,
}

impl CsrArrays<'_> {
    pub fn view(&self) -> PyResult<Csr<'_>> {
        Csr::new(self.offsets.as_slice()?, self.columns.as_slice()?, self.values.as_slice()?, self.n_columns)
            .map_err(to_python_error)
    }
}

/// Row-major values as a NumPy matrix.
pub fn to_matrix(py: Python<'_>, values: Vec<f32>, width: usize) -> PyResult<Bound<'_, PyArray2<f32>>> {
    let n_rows = values.len() / width;
    values.into_pyarray(py).reshape([n_rows, width])
}
