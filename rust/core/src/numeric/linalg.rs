//! Small symmetric eigenproblems, by faer or, under the feature `lapack`, by ndarray-linalg.
//!
//! Matrices are square and stored row after row.

/// The eigenvalues of a symmetric matrix in ascending order, and a unit eigenvector for each.
pub struct Eigen {
    pub values: Vec<f64>,
    vectors: Vec<f64>,
}

/// Both solvers fail only on entries that are not finite, which would be a fault in the caller.
const FINITE: &str = "a finite symmetric matrix has an eigendecomposition";

impl Eigen {
    pub fn new(matrix: &[f64]) -> Self {
        #[cfg(feature = "lapack")]
        return Self::by_lapack(matrix);
        #[cfg(not(feature = "lapack"))]
        Self::by_faer(matrix)
    }

    pub fn by_faer(matrix: &[f64]) -> Self {
        let size = matrix.len().isqrt();
        let matrix = faer::MatRef::from_column_major_slice(matrix, size, size);
        let eigen = matrix.self_adjoint_eigen(faer::Side::Lower).expect(FINITE);
        Self {
            values: eigen.S().column_vector().iter().copied().collect(),
            vectors: eigen.U().col_iter().flat_map(|vector| vector.iter().copied()).collect(),
        }
    }

    #[cfg(feature = "lapack")]
    pub fn by_lapack(matrix: &[f64]) -> Self {
        use ndarray_linalg::{Eigh, UPLO};

        // Linking the system's library directly spares the build ndarray-linalg's backends, which fetch or compile one.
        #[link(name = "lapack")]
        unsafe extern "C" {}

        let size = matrix.len().isqrt();
        let matrix = ndarray::ArrayView2::from_shape((size, size), matrix).expect("the matrix is square");
        let (values, vectors) = matrix.eigh(UPLO::Lower).expect(FINITE);
        Self { values: values.to_vec(), vectors: vectors.t().iter().copied().collect() }
    }

    pub fn largest(&self) -> f64 {
        self.values[self.values.len() - 1]
    }

    /// Each eigenvalue with its vector.
    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = (f64, &[f64])> {
        self.values.iter().copied().zip(self.vectors.chunks_exact(self.values.len()))
    }

    /// The matrix that has the same eigenvectors, and `function` of each eigenvalue.
    pub fn map(&self, function: impl Fn(f64) -> f64) -> Vec<f32> {
        let size = self.values.len();
        let vectors = faer::MatRef::from_column_major_slice(&self.vectors, size, size);
        let mapped = faer::Col::from_fn(size, |index| function(self.values[index]));
        let product = vectors * mapped.as_diagonal() * vectors.transpose();
        product.col_iter().flat_map(|column| column.iter().map(|&entry| entry as f32)).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// The Gram matrix of `rank` arbitrary vectors.
    pub fn gram(size: usize, rank: usize) -> Vec<f64> {
        let entry = |vector: usize, index: usize| ((1 + vector * size + index).pow(2) as f64).sin();
        (0..size * size).map(|at| (0..rank).map(|v| entry(v, at / size) * entry(v, at % size)).sum()).collect()
    }

    fn dot(a: &[f64], b: &[f64]) -> f64 {
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    }

    #[test]
    fn pairs_are_ascending_orthonormal_eigenpairs() {
        for (size, rank) in [(1, 1), (2, 0), (5, 9), (25, 3), (25, 60), (100, 150)] {
            let matrix = gram(size, rank);
            let eigen = Eigen::new(&matrix);
            assert!(eigen.values.is_sorted() && eigen.values.len() == size);
            for (i, (value, vector)) in eigen.pairs().enumerate() {
                for (row, entry) in matrix.chunks(size).zip(vector) {
                    assert!((dot(row, vector) - value * entry).abs() < 1e-9);
                }
                for (j, (_, other)) in eigen.pairs().enumerate() {
                    assert!((dot(vector, other) - f64::from(i == j)).abs() < 1e-9);
                }
            }
        }
    }

    #[test]
    fn mapping_to_squares_gives_the_matrix_times_itself() {
        let matrix = gram(7, 12);
        for (at, found) in Eigen::new(&matrix).map(|value| value * value).into_iter().enumerate() {
            let expected = dot(&matrix[at / 7 * 7..][..7], &matrix[at % 7 * 7..][..7]);
            assert!((f64::from(found) - expected).abs() < 1e-4);
        }
    }
}
