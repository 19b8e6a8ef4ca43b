//! Judges, from a count model of a cell's neighbourhood, which of its zeros to fill and how far.
//!
//! A gene has a *rate*, the share of neighbours that show it, and a *level* in those that do. If its counts are
//! geometric, as Poisson counts of a varying mean nearly are, then (1 − rate) x level is one molecule, whatever the
//! gene. So the typical gene gives the size of a molecule, in UMIs, reads or TPM alike, and that size tells how many
//! zeros sampling alone would leave at any level. Zeros beyond those belong to cells in which the gene is off.

use super::cells::{Cell, NEGLIGIBLE};

/// Neighbours under this share of the median depth show fewer of their genes, so the least rate falls with it.
const SHALLOW: f32 = 0.75;
/// Sampling explains up to this many times the zeros of a typical gene at the same level,
const LEEWAY: f32 = 4.0;
/// and this share of the cells may lose a gene at any level. The chance of a dropout is the squared share explained.
const LOST: f32 = 0.2;

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// A gene is filled only where its rate passes this,
    pub min_detection: f32,
    /// and where the chance that a zero is a dropout reaches this.
    pub min_chance: f32,
}

/// The genes that may have dropped out of one cell. The buffers are reused from cell to cell.
#[derive(Default)]
pub struct Dropouts {
    /// In ascending order.
    pub genes: Vec<u32>,
    /// For each of `genes`, the share of its completed level with which a zero is filled.
    pub shares: Vec<f32>,
    /// No level is lower than one molecule.
    pub least_level: f32,
    /// For every gene, the weight of the cells that have it, and their weighted sum. All are zero between cells.
    tallies: Vec<[f32; 2]>,
    molecules: Vec<f32>,
}

impl Dropouts {
    pub fn new(n_genes: usize) -> Self {
        Self { tallies: vec![[0.0; 2]; n_genes.next_multiple_of(32)], ..Self::default() }
    }

    /// Takes every zero for a dropout, as the paper does, if any cell of the tensor has the gene and it is `usable`.
    #[inline(always)]
    pub fn take_all(&mut self, own: &Cell, neighbors: &[Cell], usable: &[bool]) {
        self.tally(std::slice::from_ref(own));
        self.tally(neighbors);
        self.select(0.0);
        self.genes.retain(|&gene| usable[gene as usize]);
        self.shares.clear();
        self.shares.resize(self.genes.len(), 1.0);
        self.least_level = 0.0;
        self.tallies.fill([0.0; 2]);
    }

    #[inline(always)]
    pub fn judge(&mut self, rule: Rule, neighbors: &[Cell], is_amplified: bool) {
        let total: f32 = neighbors.iter().map(|cell| cell.weight).sum();
        let squares: f32 = neighbors.iter().map(|cell| cell.weight.powi(2)).sum();
        let around = neighbors.iter().map(|cell| cell.weight * cell.exposure).sum::<f32>() / total;
        let reach = if is_amplified { 1.0 } else { (around / SHALLOW).clamp(0.5, 1.0) };
        let least = 1.0 - (1.0 - rule.min_detection).powf(reach);
        self.tally(neighbors);
        self.select(least * total);

        // The rate of each gene goes into `shares`, and its size of a molecule into `molecules`.
        self.shares.clear();
        self.molecules.clear();
        let tallies = self.genes.iter().map(|&gene| self.tallies[gene as usize]);
        self.shares.extend(tallies.clone().map(|[seen, _]| seen / total));
        self.molecules.extend(tallies.map(|[seen, sum]| (1.0 - seen / total).max(0.0) * sum / seen));
        self.tallies.fill([0.0; 2]);
        let mut sample: Vec<f32> = self
            .molecules
            .iter()
            .step_by(self.genes.len() / 128 + 1)
            .copied()
            .filter(|&size| size > NEGLIGIBLE)
            .collect();
        let middle = sample.len() / 2;
        let typical = if sample.is_empty() { 1.0 } else { *sample.select_nth_unstable_by(middle, f32::total_cmp).1 };

        // A rate that passes the bar by little may do so by luck, so the fill rises from zero over 1.5 standard errors.
        let rise = (1.5 * (least * (1.0 - least) * squares).sqrt() / total).max(1e-6);
        self.least_level = typical.min(around.recip());
        for (share, &molecule) in self.shares.iter_mut().zip(&self.molecules) {
            let rate = *share;
            let explained = LEEWAY * typical / molecule.max(f32::MIN_POSITIVE) + LOST / (1.0 - rate).max(LOST);
            let chance = explained.min(1.0).powi(2);
            *share = if chance >= rule.min_chance { rate * chance * ((rate - least) / rise).min(1.0) } else { 0.0 };
        }
    }

    #[inline(always)]
    fn tally(&mut self, cells: &[Cell]) {
        let tallies = &mut self.tallies[..];
        for cell in cells {
            for (gene, level) in cell.levels() {
                let [seen, sum] = tallies[gene];
                tallies[gene] = [seen + if level >= NEGLIGIBLE { cell.weight } else { 0.0 }, sum + cell.weight * level];
            }
        }
    }

    /// Lists the genes that are seen with more than this weight.
    #[inline(always)]
    fn select(&mut self, least: f32) {
        self.genes.clear();
        for (first, tallies) in (0..).step_by(32).zip(self.tallies.as_chunks::<32>().0) {
            let mut passed = (0..32).fold(0, |bits, at| bits | u32::from(tallies[at][0] > least) << at);
            while passed != 0 {
                self.genes.push(first + passed.trailing_zeros());
                passed &= passed - 1;
            }
        }
    }
}
