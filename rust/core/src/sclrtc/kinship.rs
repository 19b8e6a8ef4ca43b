//! Keeps a cell from borrowing from neighbours that could not share its rates.
//!
//! A type of a few cells has no principal component of its own, so its nearest neighbours are strangers. The counts
//! still show it: such a cell has many genes far above the level of the others. A cell's *novelty* sums that surprise
//! over its genes. Counts are never quite Poisson, so it is judged beside the novelty of the neighbours themselves.

use super::cells::Cell;
use crate::numeric::elementary::{ln, ln_1p};

/// The shape of the negative binomial by which counts are judged.
const SHAPE: f32 = 10.0;
/// The molecules that the pool is granted of every gene, beyond those that it shows.
const UNSEEN: f32 = 0.4;
/// A gene's surprise, in nats, counts from here on,
const LEAST_SURPRISE: f32 = 3.0;
/// and by no more than this, so that a few bursting genes cannot set a cell apart.
const MOST_SURPRISE: f32 = 10.0;
/// This is added to every novelty, because small ones are mostly noise.
const NOVELTY_FLOOR: f32 = 10.0;
/// A cell stands apart at this many times the typical novelty. Among reads, the novelty of like cells varies far more.
const BAR: f32 = 1.8;
const AMPLIFIED_BAR: f32 = 4.0;
/// At this many times the bar, there is no doubt of it.
const CERTAIN: f32 = 1.35;
/// A first look takes the typical novelty from about this many neighbours.
const JUDGES: usize = 7;
const SMALLEST_POOL: usize = 5;
/// A neighbour with the first likeness is taken out of the pool, and one with the second may be borrowed from.
const POSSIBLE_KIN: f32 = 0.08;
const KIN: f32 = 0.15;
/// Kin of this likeness have full weight. Those below it may be strangers that resemble the cell by chance.
const SURE_KIN: f32 = 0.4;
/// In a uniform population, a cell's neighbours have at least about this mean weight, and this share of its kin's.
const USUAL_WEIGHT: f32 = 0.6;
const USUAL_CONTRAST: f32 = 0.7;

/// A cell that stands apart.
pub struct Apart<'a> {
    pub kin: Vec<Cell<'a>>,
    pub is_certain: bool,
}

/// The buffers that one cell after another reuses.
pub struct Kinship {
    /// For every gene, the molecules of the neighbours that are not kin.
    pool: Vec<f32>,
    exposure: f32,
    n_pooled: f32,
    /// For every gene that marks the cell, the logarithm of how far it lies above the pool. It is otherwise zero.
    direction: Vec<f32>,
    picked: Picked,
}

/// Some entries of one cell, each with a number that was looked up for its gene.
#[derive(Default)]
struct Picked {
    molecules: Vec<f32>,
    looked_up: Vec<f32>,
}

impl Picked {
    #[inline(always)]
    fn pick(&mut self, cell: &Cell, table: &[f32], keep: impl Fn(f32, f32) -> bool) -> (&mut [f32], &[f32]) {
        for buffer in [&mut self.molecules, &mut self.looked_up] {
            buffer.resize(buffer.len().max(cell.genes.len()), 0.0);
        }
        let (molecules, looked_up, mut count) = (&mut self.molecules[..], &mut self.looked_up[..], 0);
        for (gene, found) in cell.molecules() {
            // Each is written always and kept sometimes, because a branch would be mispredicted.
            (molecules[count], looked_up[count]) = (found, table[gene]);
            count += usize::from(keep(found, table[gene]));
        }
        (&mut molecules[..count], &looked_up[..count])
    }
}

impl Kinship {
    pub fn new(n_genes: usize) -> Self {
        Self {
            pool: vec![0.0; n_genes],
            exposure: 0.0,
            n_pooled: 0.0,
            direction: vec![0.0; n_genes],
            picked: Picked::default(),
        }
    }

    /// If the cell stands apart from most of its neighbours, this returns those that are its kin.
    #[inline(always)]
    pub fn screen<'a>(&mut self, own: &Cell, neighbors: &[Cell<'a>], is_amplified: bool) -> Option<Apart<'a>> {
        let mut strangers: Vec<Cell> = neighbors.iter().filter(|cell| !cell.genes.is_empty()).copied().collect();
        if strangers.len() < SMALLEST_POOL {
            // Among so few, nothing shows which cells are alike.
            return Some(Apart { kin: Vec::new(), is_certain: true });
        }
        self.pool.fill(0.0);
        (self.exposure, self.n_pooled) = (0.0, 0.0);
        for cell in &strangers {
            self.add(cell, 1.0);
        }
        let bar = if is_amplified { AMPLIFIED_BAR } else { BAR };
        // Kin in the pool hide some of a cell's novelty, so a lower bar decides whether to look for them. It is
        // lower still where a few neighbours hold most of the weight, as kin do.
        let lower = 0.66 * (mean_weight(&strangers) / USUAL_WEIGHT).clamp(0.6, 1.0);
        if self.novelty(own, false) < lower * bar * self.typical_novelty(&strangers, JUDGES) {
            return None;
        }
        let mut likeness = Vec::new();
        for _ in 0..2 {
            likeness = self.likeness(own, neighbors, &strangers);
            let before = strangers.len();
            for (cell, _) in neighbors.iter().zip(&likeness).filter(|&(_, &likeness)| likeness >= POSSIBLE_KIN) {
                if let Some(at) = strangers.iter().position(|stranger| stranger.is(cell)) {
                    self.add(&strangers.remove(at), -1.0);
                }
            }
            if strangers.len() == before || strangers.len() < SMALLEST_POOL {
                break;
            }
        }
        if strangers.len() < SMALLEST_POOL {
            return None;
        }
        let novelty = self.novelty(own, false) / self.typical_novelty(&strangers, strangers.len()) / bar;
        let is_certain = novelty >= CERTAIN;
        let alike = neighbors.iter().zip(likeness).filter(|&(_, likeness)| likeness >= KIN);
        let (mut kin, likeness): (Vec<Cell>, Vec<f32>) = alike.map(|(cell, likeness)| (*cell, likeness)).unzip();
        if kin.len() < 2 {
            // A single neighbour may resemble the cell by chance.
            return (novelty >= 1.0).then_some(Apart { kin: Vec::new(), is_certain });
        }
        // Several are themselves a sign of a type, and more so if the search too found them nearer than the rest.
        let contrast = mean_weight(&strangers) / mean_weight(&kin) / USUAL_CONTRAST;
        let needed = 0.95 * contrast.min(1.0).powf(0.6).max(0.5);
        kin.iter_mut().zip(likeness).for_each(|(cell, likeness)| cell.weight = (likeness / SURE_KIN).min(1.0));
        (novelty >= needed).then_some(Apart { kin, is_certain })
    }

    #[inline(always)]
    fn add(&mut self, cell: &Cell, times: f32) {
        let pool = &mut self.pool[..];
        cell.molecules().for_each(|(gene, molecules)| pool[gene] += times * molecules);
        self.exposure += times * cell.exposure;
        self.n_pooled += times;
    }

    /// The median novelty of about `judges` cells of the pool.
    #[inline(always)]
    fn typical_novelty(&mut self, strangers: &[Cell], judges: usize) -> f32 {
        let mut found = Vec::new();
        for cell in strangers.iter().step_by(strangers.len().div_ceil(judges)) {
            found.push(self.novelty(cell, true));
        }
        found.sort_by(f32::total_cmp);
        (found[found.len() / 2] + found[(found.len() - 1) / 2]) / 2.0
    }

    #[inline(always)]
    fn novelty(&mut self, cell: &Cell, is_in_pool: bool) -> f32 {
        let own_part = f32::from(is_in_pool);
        let reach = cell.exposure / (self.exposure - own_part * cell.exposure).max(1e-6 * cell.exposure);
        let (molecules, pooled) = self.picked.pick(cell, &self.pool, |molecules, _| molecules > 1.5);
        for (found, &pooled) in molecules.iter_mut().zip(pooled) {
            let expected = ((pooled - own_part * *found).max(0.0) + UNSEEN) * reach;
            *found = (surprise(*found, expected) - LEAST_SURPRISE).clamp(0.0, MOST_SURPRISE);
        }
        // A deep cell shows more of everything, so each is brought to the pool's mean depth.
        molecules.iter().sum::<f32>() * (self.exposure / self.n_pooled / cell.exposure).sqrt() + NOVELTY_FLOOR
    }

    /// Where each neighbour lies, on the genes that mark the cell, between the pool (0) and the cell itself (1).
    #[inline(always)]
    fn likeness(&mut self, own: &Cell, neighbors: &[Cell], strangers: &[Cell]) -> Vec<f32> {
        for (gene, found) in own.molecules().filter(|&(_, found)| found > 1.5) {
            let expected = (self.pool[gene] + 1.0) * own.exposure / self.exposure;
            if surprise(found, expected) > 1.5 {
                self.direction[gene] = ln(found / expected);
            }
        }
        let mut scores = Vec::new();
        for cell in neighbors.iter().chain([own]) {
            let (molecules, direction) = self.picked.pick(cell, &self.direction, |_, direction| direction > 0.0);
            let reach = own.exposure / cell.exposure;
            molecules.iter_mut().zip(direction).for_each(|(found, step)| *found = ln_1p(*found * reach) * step);
            scores.push(molecules.iter().sum::<f32>());
        }
        own.genes.iter().for_each(|&gene| self.direction[gene as usize] = 0.0);
        let is_stranger = |cell: &Cell| strangers.iter().any(|stranger| stranger.is(cell));
        let pooled = neighbors.iter().zip(&scores).filter(|(cell, _)| is_stranger(cell)).map(|(_, score)| score);
        let (origin, end) = (pooled.sum::<f32>() / strangers.len() as f32, scores[neighbors.len()]);
        scores[..neighbors.len()].iter().map(|score| (score - origin) / (end - origin)).collect()
    }
}

fn mean_weight(cells: &[Cell]) -> f32 {
    cells.iter().map(|cell| cell.weight).sum::<f32>() / cells.len() as f32
}

/// The log-likelihood ratio of a count's own mean over the expected one, or zero if the count is the lower.
#[inline(always)]
fn surprise(found: f32, expected: f32) -> f32 {
    let found = found.max(expected);
    found * ln(found / expected) - (found + SHAPE) * ln((found + SHAPE) / (expected + SHAPE))
}
