//! A genes x K x P tensor with missing entries.

use super::cells::{Cell, logged};
use super::unfolding::Mode;
use crate::numeric::lanes::{Lanes, WIDTH};

/// A tensor holds `p` matrices of `k` cells each. Its cells are numbered matrix after matrix.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub k: usize,
    pub p: usize,
}

impl Shape {
    pub fn cells(self) -> usize {
        self.k * self.p
    }

    /// The unfoldings along genes, K and P. The first is seen from its short side, where it is only KP wide.
    pub(super) fn modes(self) -> [Mode; 3] {
        [
            Mode { size: self.cells(), stride: 1, groups: 1, group_stride: 0 },
            Mode { size: self.k, stride: 1, groups: self.p, group_stride: self.k },
            Mode { size: self.p, stride: self.k, groups: self.k, group_stride: 1 },
        ]
    }

    /// The Gram matrices of all three unfoldings, which are sums of entries of the first.
    pub(super) fn grams(self, first: &[f64]) -> [Vec<f64>; 3] {
        self.modes().map(|mode| {
            let mut gram = vec![0.0; mode.size * mode.size];
            self.for_each_entry(mode, |i, j, at| gram[i * mode.size + j] += first[at]);
            gram
        })
    }

    /// Visits each row and column of a mode's matrix, with every place that it has in a KP x KP matrix.
    #[inline(always)]
    pub(super) fn for_each_entry(self, mode: Mode, mut visit: impl FnMut(usize, usize, usize)) {
        for group in 0..mode.groups {
            for i in 0..mode.size {
                for j in 0..mode.size {
                    visit(i, j, mode.fibre(group, i) * self.cells() + mode.fibre(group, j));
                }
            }
        }
    }
}

/// Stored as panels of 64 genes, each with one fibre for every cell, so that a panel stays in the fastest cache.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) shape: Shape,
    pub(super) values: Vec<Lanes>,
    /// One where an entry is missing, and zero elsewhere.
    pub(super) missing: Vec<Lanes>,
    /// This many of the first panels hold a fair sample of the genes.
    pub(super) sampled_panels: usize,
    /// For every gene of the data, its place among a cell's entries.
    places: Vec<u32>,
}

impl Tensor {
    pub fn new(shape: Shape) -> Self {
        Self { shape, values: Vec::new(), missing: Vec::new(), sampled_panels: usize::MAX, places: Vec::new() }
    }

    /// From a row of `shape.cells()` values for each gene. Zeros are missing.
    pub fn from_rows(shape: Shape, rows: &[f32]) -> Self {
        let mut tensor = Self::new(shape);
        tensor.clear(rows.len() / shape.cells());
        for (at, &value) in rows.iter().enumerate() {
            let place = tensor.place(at / shape.cells());
            tensor.entries_of(at % shape.cells())[place] = value;
        }
        tensor.mark_zeros_missing(|_| true);
        tensor
    }

    /// Fills the tensor with the logged levels of some of the `n_genes` genes, of which the first are a fair sample.
    #[inline(always)]
    pub(super) fn gather(&mut self, genes: &[u32], n_sampled: usize, n_genes: usize, own: &Cell, neighbors: &[Cell]) {
        // To spare a branch, the genes that are left out all go to one extra place, which is then wiped.
        let (spare, mut places) = (self.place(genes.len()), std::mem::take(&mut self.places));
        places.clear();
        places.resize(n_genes, spare as u32);
        genes.iter().enumerate().for_each(|(at, &gene)| places[gene as usize] = self.place(at) as u32);
        self.clear(genes.len() + 1);
        for (index, cell) in [own].into_iter().chain(neighbors).enumerate() {
            let (entries, places) = (self.entries_of(index), &places[..]);
            cell.levels().for_each(|(gene, level)| entries[places[gene] as usize] = level);
            entries[spare] = 0.0;
        }
        for levels in &mut self.values {
            *levels = Lanes::from_fn(|lane| logged(levels[lane]));
        }
        self.mark_zeros_missing(|index| index == 0 || !neighbors[index - 1].genes.is_empty());
        (self.places, self.sampled_panels) = (places, n_sampled.div_ceil(WIDTH));
    }

    #[inline(always)]
    pub(super) fn map_first_cell(&mut self, function: impl Fn(f32) -> f32) {
        for values in self.values.iter_mut().step_by(self.shape.cells()) {
            *values = Lanes::from_fn(|lane| function(values[lane]));
        }
    }

    /// The first cell's entry for a gene. It means nothing unless the gene was gathered.
    #[inline(always)]
    pub(super) fn in_first_cell(&self, gene: u32) -> f32 {
        bytemuck::cast_slice(&self.values)[self.places[gene as usize] as usize]
    }

    /// Makes room for `genes` genes, all zero.
    fn clear(&mut self, genes: usize) {
        self.values.clear();
        self.values.resize(genes.div_ceil(WIDTH) * self.shape.cells(), Lanes::ZERO);
    }

    /// Where a gene's entry lies in the slice that [`Self::entries_of`] gives, whichever the cell.
    #[inline(always)]
    fn place(&self, gene: usize) -> usize {
        gene / WIDTH * WIDTH * self.shape.cells() + gene % WIDTH
    }

    #[inline(always)]
    fn entries_of(&mut self, cell: usize) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.values[cell..])
    }

    #[inline(always)]
    pub fn get(&self, gene: usize, cell: usize) -> f32 {
        self.values[gene / WIDTH * self.shape.cells() + cell][gene % WIDTH]
    }

    /// A cell that is not `present` stays zero, which leaves the others' optimum as it would be without it.
    #[inline(always)]
    fn mark_zeros_missing(&mut self, present: impl Fn(usize) -> bool) {
        self.missing.resize(self.values.len(), Lanes::ZERO);
        let cells = self.shape.cells();
        for (values, missing) in self.values.chunks_exact(cells).zip(self.missing.chunks_exact_mut(cells)) {
            for (cell, (values, missing)) in values.iter().zip(missing).enumerate() {
                let mark = f32::from(present(cell));
                *missing = Lanes::from_fn(|lane| if values[lane] == 0.0 { mark } else { 0.0 });
            }
        }
    }

    /// Each panel's values and missing marks.
    #[inline(always)]
    pub(super) fn panels(&mut self) -> impl Iterator<Item = (&mut [Lanes], &[Lanes])> {
        self.values.chunks_exact_mut(self.shape.cells()).zip(self.missing.chunks_exact(self.shape.cells()))
    }
}
