//! Products and Gram matrices of a tensor's unfoldings. Genes lie side by side in lanes, 64 to a panel.

use bytemuck::Zeroable;
use pulp::Simd;

use crate::numeric::lanes::{Lanes, WIDTH};

/// `std::array::from_fn`, but certain to be inlined. A call inside a kernel would spill all its running sums.
#[inline(always)]
fn array_of<T: Copy, const N: usize>(item: impl Fn(usize) -> T) -> [T; N] {
    let mut items = [item(0); N];
    for (index, place) in items.iter_mut().enumerate().skip(1) {
        *place = item(index);
    }
    items
}

/// One way to unfold a panel of a tensor: `groups` sets of `size` fibres each.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub size: usize,
    pub stride: usize,
    pub groups: usize,
    pub group_stride: usize,
}

impl Mode {
    #[inline(always)]
    pub fn fibre(self, group: usize, index: usize) -> usize {
        group * self.group_stride + index * self.stride
    }

    /// `N` indices from `first` on. The last is repeated where they run out, which saves a loop for remainders.
    #[inline(always)]
    fn block<const N: usize>(self, first: usize) -> [usize; N] {
        array_of(|offset| (first + offset).min(self.size - 1))
    }
}

/// Multiplies each group of `input`'s fibres by a square matrix, whose rows may be padded.
#[inline(always)]
pub fn multiply<S: Simd, const N: usize>(
    simd: S,
    mode: Mode,
    matrix: &[f32],
    input: &[Lanes<N>],
    output: &mut [Lanes<N>],
) {
    // Ten running sums hide the latency of a multiply-add, and fit the sixteen registers of AVX2. Twenty save loads.
    if S::REGISTER_COUNT >= 32 && N / S::F32_LANES >= 4 {
        multiply_by_strips::<S, N, 4>(simd, mode, matrix, input, output);
    } else {
        multiply_by_strips::<S, N, 2>(simd, mode, matrix, input, output);
    }
}

/// Takes the lanes `VECTORS` vectors at a time.
#[inline(always)]
fn multiply_by_strips<S: Simd, const N: usize, const VECTORS: usize>(
    simd: S,
    mode: Mode,
    matrix: &[f32],
    input: &[Lanes<N>],
    output: &mut [Lanes<N>],
) {
    const ROWS: usize = 5;
    let row_length = matrix.len() / mode.size;
    for group in 0..mode.groups {
        for first in (0..mode.size).step_by(ROWS) {
            let block = mode.block::<ROWS>(first);
            let rows: [_; ROWS] = array_of(|row| &matrix[block[row] * row_length..][..mode.size]);
            for strip in 0..N / S::F32_LANES / VECTORS {
                let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
                for index in 0..mode.size {
                    let fibre = &input[mode.fibre(group, index)].vectors::<S>()[VECTORS * strip..][..VECTORS];
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let weight = simd.splat_f32s(row[index]);
                        for (sum, &vector) in sums.iter_mut().zip(fibre) {
                            *sum = simd.mul_add_e_f32s(weight, vector, *sum);
                        }
                    }
                }
                for (sums, index) in sums.iter().zip(block) {
                    output[mode.fibre(group, index)].vectors_mut::<S>()[VECTORS * strip..][..VECTORS]
                        .copy_from_slice(sums);
                }
            }
        }
    }
}

/// The Gram matrix of an unfolding, summed a panel at a time.
pub struct Gram<S: Simd> {
    simd: S,
    mode: Mode,
    /// The lower triangle, in blocks, not yet summed across lanes.
    blocks: Vec<[[S::f32s; BLOCK]; BLOCK]>,
}

const BLOCK: usize = 3;

impl<S: Simd> Gram<S> {
    #[inline(always)]
    pub fn new(simd: S, mode: Mode) -> Self {
        let side = mode.size.div_ceil(BLOCK);
        Self { simd, mode, blocks: vec![Zeroable::zeroed(); side * (side + 1) / 2] }
    }

    #[inline(always)]
    pub fn add(&mut self, panel: &[Lanes]) {
        let Self { simd, mode, .. } = *self;
        let (mut top, mut left) = (0, 0);
        for block in &mut self.blocks {
            let mut sums = *block;
            for group in 0..mode.groups {
                let rows: [_; BLOCK] = array_of(|at| &panel[mode.fibre(group, mode.block::<BLOCK>(top)[at])]);
                let columns: [_; BLOCK] = array_of(|at| &panel[mode.fibre(group, mode.block::<BLOCK>(left)[at])]);
                for vector in 0..WIDTH / S::F32_LANES {
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        for (sum, column) in sums.iter_mut().zip(columns) {
                            *sum = simd.mul_add_e_f32s(row.vectors::<S>()[vector], column.vectors::<S>()[vector], *sum);
                        }
                    }
                }
            }
            *block = sums;
            (top, left) = if left == top { (top + BLOCK, 0) } else { (top, left + BLOCK) };
        }
    }

    /// Returns the matrix, and starts again from zero.
    #[inline(always)]
    pub fn take(&mut self) -> Vec<f64> {
        let size = self.mode.size;
        let mut matrix = vec![0.0; size * size];
        for row in 0..size {
            for column in 0..=row {
                let block = row / BLOCK * (row / BLOCK + 1) / 2 + column / BLOCK;
                let sum = f64::from(self.simd.reduce_sum_f32s(self.blocks[block][row % BLOCK][column % BLOCK]));
                matrix[row * size + column] = sum;
                matrix[column * size + row] = sum;
            }
        }
        self.blocks.fill(Zeroable::zeroed());
        matrix
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::simd::with_every_simd;
    use crate::sclrtc::Shape;

    fn check_against_plain_loops<S: Simd>(simd: S) {
        for shape in [(1, 1), (2, 3), (5, 5), (7, 4), (1, 11)].map(|(k, p)| Shape { k, p }) {
            let value = |seed: usize| ((seed * seed) as f32).sin();
            let panel: Vec<Lanes> =
                (0..shape.cells()).map(|i| Lanes::from_fn(|lane| value(i * WIDTH + lane))).collect();
            for mode in shape.modes() {
                let matrix: Vec<_> = (0..mode.size * mode.size).map(value).collect();
                let mut product = vec![Lanes::ZERO; panel.len()];
                multiply(simd, mode, &matrix, &panel, &mut product);
                let mut gram = Gram::new(simd, mode);
                gram.add(&panel);
                gram.add(&panel);

                let mut expected_gram = vec![0.0; matrix.len()];
                for (group, lane) in (0..mode.groups).flat_map(|group| (0..WIDTH).map(move |lane| (group, lane))) {
                    let entry = |index| panel[mode.fibre(group, index)][lane];
                    for i in 0..mode.size {
                        let expected: f32 = (0..mode.size).map(|j| matrix[i * mode.size + j] * entry(j)).sum();
                        assert!((product[mode.fibre(group, i)][lane] - expected).abs() < 1e-4);
                        for j in 0..mode.size {
                            expected_gram[i * mode.size + j] += 2.0 * f64::from(entry(i) * entry(j));
                        }
                    }
                }
                assert!(gram.take().iter().zip(expected_gram).all(|(found, sum)| (found - sum).abs() < 1e-2));
                assert!(gram.take().iter().all(|&entry| entry == 0.0));
            }
        }
    }

    #[test]
    fn kernels_match_plain_loops_on_every_instruction_set() {
        with_every_simd!(|simd| check_against_plain_loops(simd));
    }
}
