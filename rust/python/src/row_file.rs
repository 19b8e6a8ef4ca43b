//! Gathers scattered rows from a file, which takes too many small reads for Python.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

const COLUMN_BYTES: usize = 4;

/// Fills the bytes of a CSR matrix's `columns` and `values`. In the file, each row has its columns and then its values.
#[pyfunction]
pub fn gather_rows(
    py: Python<'_>,
    path: PathBuf,
    places: PyReadonlyArray1<u64>,
    lengths: PyReadonlyArray1<u32>,
    mut columns: PyReadwriteArray1<u8>,
    mut values: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let (places, lengths) = (places.as_slice()?, lengths.as_slice()?);
    let (columns, values) = (columns.as_slice_mut()?, values.as_slice_mut()?);
    let n_entries: usize = lengths.iter().map(|&length| length as usize).sum();
    let value_bytes = values.len() / n_entries.max(1);
    if places.len() != lengths.len() || columns.len() != n_entries * COLUMN_BYTES {
        return Err(PyValueError::new_err("the rows do not fit the arrays that are to hold them"));
    }
    Ok(py.detach(|| -> io::Result<()> {
        let (file, mut row, mut done) = (File::open(path)?, Vec::new(), 0);
        for (&place, &length) in places.iter().zip(lengths) {
            row.resize(length as usize * (COLUMN_BYTES + value_bytes), 0);
            read_at(&file, &mut row, place)?;
            let (its_columns, its_values) = row.split_at(length as usize * COLUMN_BYTES);
            columns[done * COLUMN_BYTES..][..its_columns.len()].copy_from_slice(its_columns);
            values[done * value_bytes..][..its_values.len()].copy_from_slice(its_values);
            done += length as usize;
        }
        Ok(())
    })?)
}

#[cfg(unix)]
fn read_at(file: &File, bytes: &mut [u8], place: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, place)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, bytes: &mut [u8], place: u64) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(place))?;
    io::Read::read_exact(&mut file, bytes)
}
