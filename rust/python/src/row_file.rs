//! Gathers scattered rows from a file, which takes too many small reads for Python.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use cellgaps_core::Error;
use cellgaps_core::numeric::sparse::CsrBuffer;
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

/// The fields of `cellgaps.running.row_file.RowFile`, borrowed.
#[derive(FromPyObject)]
pub struct RowFile<'py> {
    path: PathBuf,
    places: PyReadonlyArray1<'py, u64>,
    lengths: PyReadonlyArray1<'py, u32>,
    n_genes: usize,
    /// The bytes of an entry's column, and of the value that follows it.
    widths: [usize; 2],
}

impl RowFile<'_> {
    pub fn open(&self) -> PyResult<OpenRows<'_>> {
        let (file, places, lengths) = (File::open(&self.path)?, self.places.as_slice()?, self.lengths.as_slice()?);
        Ok(OpenRows { file, places, lengths, n_columns: self.n_genes, widths: self.widths })
    }
}

pub struct OpenRows<'a> {
    file: File,
    places: &'a [u64],
    lengths: &'a [u32],
    pub n_columns: usize,
    widths: [usize; 2],
}

impl OpenRows<'_> {
    /// Replaces the rows of `matrix`. The values must be stored in single precision, or as whole numbers.
    pub fn read_into(&self, rows: &[usize], matrix: &mut CsrBuffer) -> cellgaps_core::Result<()> {
        matrix.offsets.truncate(1);
        matrix.columns.clear();
        matrix.values.clear();
        let (mut bytes, spans) = (Vec::new(), rows.iter().map(|&row| self.span(row)).collect::<Vec<_>>());
        for (place, n_bytes) in spans {
            bytes.resize(bytes.len().max(n_bytes), 0);
            let entries = &mut bytes[..n_bytes];
            read_at(&self.file, entries, place)
                .map_err(|error| Error::Invalid(format!("the scratch copy of the data cannot be read: {error}")))?;
            match self.widths {
                [2, 2] => decode::<4, 2>(entries, matrix),
                [2, 4] => decode::<6, 2>(entries, matrix),
                [4, 2] => decode::<6, 4>(entries, matrix),
                [4, 4] => decode::<8, 4>(entries, matrix),
                _ => Error::unless(false, "the core cannot read values of this width")?,
            }
        }
        Ok(())
    }

    fn span(&self, row: usize) -> (u64, usize) {
        (self.places[row], self.lengths[row] as usize * (self.widths[0] + self.widths[1]))
    }
}

fn decode<const ENTRY: usize, const COLUMN: usize>(bytes: &[u8], matrix: &mut CsrBuffer) {
    let word = |entry: &[u8; ENTRY]| {
        let mut padded = [0; 8];
        padded[..ENTRY].copy_from_slice(entry);
        u64::from_le_bytes(padded)
    };
    let (words, bits) = (bytes.as_chunks().0.iter().map(word), 8 * COLUMN);
    let value = |word: u64| if ENTRY - COLUMN == 2 { f32::from(word as u16) } else { f32::from_bits(word as u32) };
    matrix.columns.extend(words.clone().map(|word| (word & ((1 << bits) - 1)) as u32));
    matrix.values.extend(words.map(|word| value(word >> bits)));
    matrix.offsets.push(matrix.values.len() as u64);
}

/// Fills `bytes` with the entries of all the rows, as they are stored. Rows that adjoin are read at once.
#[pyfunction]
pub fn gather_rows(py: Python<'_>, file: RowFile, mut bytes: PyReadwriteArray1<u8>) -> PyResult<()> {
    let (rows, mut bytes) = (file.open()?, bytes.as_slice_mut()?);
    Ok(py.detach(|| {
        let spans: Vec<_> = (0..rows.lengths.len()).map(|row| rows.span(row)).collect();
        spans.chunk_by(|one, next| one.0 + one.1 as u64 == next.0).try_for_each(|run| {
            let target = bytes.split_off_mut(..run.iter().map(|span| span.1).sum());
            read_at(&rows.file, target.ok_or(io::ErrorKind::InvalidInput)?, run[0].0)
        })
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
