use super::*;
use crate::numeric::random::Key;
use crate::numeric::simd::with_every_simd;
use crate::numeric::testing::assert_near;

fn check(width: usize, length: usize) {
    let mut stream = Key::new(width as u64).child(length as u64).stream();
    let panel = Panel::from_dense(&(0..40 * width).map(|_| stream.uniform()).collect::<Vec<_>>(), width);
    let rows: Vec<_> = (0..length).map(|_| stream.below(40) as u32).collect();
    let weights: Vec<_> = (0..length).map(|_| (stream.uniform() - 0.5, stream.uniform())).collect();
    let plain = |term: &dyn Fn(&[f32], f32, f32) -> f32| -> f64 {
        rows.iter().zip(&weights).map(|(&row, &(g, p))| f64::from(term(panel.row(row as usize), g, p))).sum()
    };
    let (g, p): (Vec<f32>, Vec<f32>) = weights.iter().copied().unzip();
    let (terms, chosen, tolerance) = (Listed { rows: &rows, g: &g, p: &p }, width / 2, 1e-6 * length as f64);
    with_every_simd!(|simd| {
        let [mut gram, mut vector, mut alone, mut gram_row] = [width, 1, 1, 1].map(|rows| Panel::zeros(rows, width));
        for mut sums in [
            Sums::Both(gram.padded_mut(), vector.padded_mut()),
            Sums::Vector(alone.padded_mut()),
            Sums::GramRow(chosen, gram_row.padded_mut()),
        ] {
            panel.add_sums_by(simd, terms, &mut sums);
        }
        // The padding is included: it must stay zero.
        for j in 0..panel.stride() {
            assert_near(vector.row(0)[j], plain(&|v, _, p| p * v[j]), tolerance);
            assert_near(alone.row(0)[j], plain(&|v, _, p| p * v[j]), tolerance);
            assert_near(gram_row.row(0)[j], plain(&|v, g, _| g * v[chosen] * v[j]), tolerance);
            for i in 0..width {
                assert_near(gram.row(i)[j], plain(&|v, g, _| g * v[i] * v[j]), tolerance);
            }
        }
    });
}

#[test]
fn sums_equal_plain_loops_at_every_width() {
    for width in 1..=66 {
        [3, 100, BATCH + 37].into_iter().for_each(|length| check(width, length));
    }
}

#[test]
fn sums_equal_plain_loops_at_every_length() {
    for length in 0..=130 {
        [1, 4, 10, 20].into_iter().for_each(|width| check(width, length));
    }
}
