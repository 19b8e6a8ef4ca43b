import multiprocessing
import sys
from itertools import combinations

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import cellgaps as cg
from cellgaps.patterns.permutation import RankedGenes, enrichment_score, mean_value

METHODS = ["specific", "z", "ranked", "markers"]


def named(rows):
    return [f"g{row}" for row in rows]


def walk_score(weights, members):
    """GSEA's positive score and leading edge, one gene at a time."""
    height, best, passed, edge = 0, 0, [], []
    for gene in np.argsort(-weights):
        if gene in members:
            height += weights[gene] / weights[list(members)].sum()
            passed.append(gene)
        else:
            height -= 1 / (len(weights) - len(members))
        if height > best:
            best, edge = height, list(passed)
    return best, edge


@pytest.fixture(scope="module")
def wide(made_up):
    """Genes 0 to 29 belong to the first pattern, at various levels."""
    random = np.random.default_rng(0)
    weights = random.gamma(0.5, 1, (1000, 3)).round(2)
    weights[:30] = np.outer(np.linspace(2, 8, 30), [1, 0, 0]) + random.random((30, 3)) / 10
    return made_up(weights, gene_sd=random.uniform(0.5, 1, weights.shape) / 32)


def random_sets(count, low=10, high=16):
    random = np.random.default_rng(1)
    return {f"s{i}": named(random.choice(1000, random.integers(low, high), replace=False)) for i in range(count)}


@pytest.mark.parametrize("method", ["z", "ranked"])
def test_scores_and_p_values_against_every_possible_set(made_up, method):
    weights = np.random.default_rng(0).gamma(1, 1, (14, 2))
    members = (1, 4, 6, 9)
    table = made_up(weights).enrich({"set": named(members)}, method)
    for row, column in zip(table.iter_rows(named=True), weights.T, strict=True):
        every = {
            rows: walk_score(column, rows)[0] if method == "ranked" else column[list(rows)].mean()
            for rows in combinations(range(14), 4)
        }
        null = np.array(list(every.values()))
        assert row["score"] == pytest.approx(every[members], rel=1e-5)
        assert row["fold"] == pytest.approx(every[members] / null.mean(), rel=0.05)
        assert row["p_value"] == pytest.approx((null >= every[members]).mean(), abs=0.04)
        if method == "ranked":
            assert row["genes"] == named(walk_score(column, members)[1])
        else:
            assert set(row["genes"]) == set(named(m for m in members if column[m] > column.mean()))


@pytest.mark.parametrize("threshold", ["all", "cut"])
def test_over_representation_is_fishers_test(wide, threshold):
    sets, markers = random_sets(5) | {"planted": named(range(30))}, wide.markers(threshold)
    for row in wide.enrich(sets, "markers", threshold=threshold).iter_rows(named=True):
        ours, theirs = markers.filter(pattern=row["pattern"])["gene"].to_list(), set(sets[row["gene_set"]])
        both = [gene for gene in ours if gene in theirs]
        counts = [[len(both), len(ours) - len(both)], [len(theirs) - len(both), 1000 - len(theirs.union(ours))]]
        assert row["p_value"] == pytest.approx(stats.fisher_exact(counts, alternative="greater").pvalue)
        assert (row["score"], row["genes"]) == (len(both), both)


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_true_set_survives_a_large_collection_and_the_rest_are_uniform(wide, method):
    table = wide.enrich(random_sets(1000) | {"planted": [*named(range(30)), "unknown"]}, method)
    assert table.row(0)[:4] == ("p0", "planted", 31, 30)
    assert table["q_value"][0] < 0.01
    first = table.filter(pattern="p0")
    np.testing.assert_allclose(first["q_value"], stats.false_discovery_control(first["p_value"].to_numpy()))
    p_values = table.filter(table["gene_set"] != "planted")["p_value"].to_numpy()
    for level in (0.01, 0.05, 0.25, 0.5, 0.75):
        excess = ((p_values <= level).mean() - level) / np.sqrt(level * (1 - level) / 1000)
        assert excess < 3  # the hypergeometric test is discrete, and so errs on the safe side
        assert excess > -3 or method == "markers"


@pytest.mark.parametrize("method", METHODS)
def test_no_order_and_no_thread_count_changes_a_result(wide, made_up, method):
    order, sets = np.random.default_rng(2).permutation(1000), random_sets(20) | {"planted": named(range(30))}
    shuffled = made_up(wide.gene_mean[order], gene_sd=wide.gene_sd[order], genes=wide.gene_names[order])
    backwards = {name: sets[name][::-1] for name in reversed(sets)}
    assert_frame_equal(
        wide.enrich(sets, method, threads=1), shuffled.enrich(backwards, method, threads=3), check_exact=True
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_pattern_without_weight_favours_nothing(made_up, method):
    fit = made_up(np.c_[np.arange(50.0), np.zeros(50)])
    assert fit.enrich({"a": named(range(5))}, method)["p_value"][1] == 1


def test_the_computed_null_is_that_of_drawn_sets(wide):
    sets = random_sets(40, 3, 60)
    computed, drawn = (wide.enrich(sets, n_permutations=n).sort("pattern", "gene_set") for n in (None, 20_000))
    assert drawn["p_value"].min() < 0.02
    np.testing.assert_allclose(computed["p_value"], drawn["p_value"], rtol=0.25, atol=0.001)


def test_abundant_genes_fool_only_the_statistics_of_r(made_up):
    random = np.random.default_rng(0)
    weights = np.sort(random.lognormal(0, 2, 2000))[:, None] * random.lognormal(0, 0.5, (2000, 3))
    fit = made_up(weights, np.eye(3), gene_sd=0.1 * np.sqrt(weights))
    sets = {f"s{i}": named(random.choice(np.arange(1700, 2000), 60, replace=False)) for i in range(30)}
    default, of_r = fit.enrich(sets), fit.enrich(sets, "z")
    assert (default["q_value"] < 0.05).sum() == 0
    assert (of_r["q_value"] < 0.05).all()
    assert (default["method"][0], of_r["method"][0]) == ("specific", "z (R's statistic, not calibrated)")


def test_suggested_names_are_distinct(made_up):
    weights = np.random.default_rng(0).uniform(1, 1.1, (400, 5)) * [1, 1, 1, 1, 0]
    for pattern in range(4):
        weights[20 * pattern : 20 * pattern + 20, pattern] = np.linspace(9, 5, 20)
    fit = made_up(weights, np.eye(5), gene_sd=np.full(weights.shape, 0.01))
    sets = {"own": named(range(20)), "shared": named(range(20, 60, 2)), "idle": named(range(100, 130))}
    first = {name: ", ".join(part["gene"]) for (name,), part in fit.top_genes(3).group_by("pattern")}
    expected = ["own", f"{first['p1']} (shared)", f"{first['p2']} (shared)", first["p3"], "empty"]
    assert fit.rename(fit.suggest_names(sets)).pattern_names == expected
    assert len(set(made_up(np.ones((9, 3))).suggest_names().values())) == 3


def test_symbols_are_found_in_var(wide, made_up, tmp_path, caplog):
    fit = made_up(wide.gene_mean, genes=[f"ENSG{i}" for i in range(1000)], var={"symbol": named(range(1000))})
    (tmp_path / "sets.gmt").write_text("\t".join(["planted", "", *named(range(30)), "other"]))
    with caplog.at_level("INFO", "cellgaps"):
        assert fit.enrich(tmp_path / "sets.gmt")["genes"][0][0].startswith("g")
    assert "30 of the 31 genes in the sets are among the 1,000 fitted (var['symbol'])" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_can_make_the_tables(fit):
    def ask():
        genes = fit.gene_names[:9]
        fit.markers(), fit.top_genes(), fit.associate("label"), fit.enrich({"a": genes}), fit.membership(genes)
        fit.suggest_names({"a": genes})

    fit.markers().sort("score")  # starts the threads of Polars, which a child does not inherit
    child = multiprocessing.get_context("fork").Process(target=ask, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_sizes_select_sets(wide):
    sets = {str(size): named(range(size)) for size in (1, 3, 10, 1000)}
    assert set(wide.enrich(sets, "markers")["gene_set"]) == {"3", "10"}
    assert set(wide.enrich(sets, "markers", min_size=1, max_size=3)["gene_set"]) == {"1", "3"}


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ({"a": [f"G{i}" for i in range(99)] + ["g1"]}, {}, "only 1 of the 100 .* differ in case"),
        ({"a": ["x", "y"]}, {}, "only 0 of the 2"),
        ({"a": ["g1", "g2"]}, {"min_size": 3}, "no gene set has"),
        ({"a": ["g1", "g2"]}, {"threshold": "cut"}, "threshold is for"),
        ({"a": ["g1", "g2"]}, {"method": "markers", "n_permutations": 100}, "threshold is for"),
        ({"a": ["g1", "g2"]}, {"gene_key": "symbol"}, "no column of var"),
        ({"a": ["g1", "g2"]}, {"method": "gsea"}, "method must be"),
    ],
)
def test_refusals(wide, sets, options, message):
    with pytest.raises(cg.InputError, match=message):
        wide.enrich(sets, **options)


def test_membership_finds_the_stranger(wide):
    z = wide.z_scores()
    shares = z[:, 0] / z.sum(axis=1).clip(1e-9)
    stranger = int(np.argsort(shares)[200])
    members = [*range(30), stranger]
    table = wide.membership(named(members))
    assert table["gene"][-1] == f"g{stranger}"
    assert table["p_value"][-1] > 0.5
    assert table["p_value"][:-1].max() < 0.1

    # With all the emphasis on one pattern, the statistic is that pattern's share of the gene's Z.
    for gene, score, p_value, _ in wide.membership(named(members), pattern_weights=[1, 0, 0]).rows():
        assert score == pytest.approx(shares[int(gene[1:])])
        assert p_value == pytest.approx((np.delete(shares, members) > score).mean(), abs=0.002)
    with pytest.raises(cg.InputError, match="pattern_weights"):
        wide.membership(named(members), pattern_weights=[1, 0])


@pytest.mark.parametrize("statistic", [enrichment_score, mean_value])
@pytest.mark.parametrize("size", [13, 77, 340, 590])
def test_interpolated_nulls_give_the_p_values_of_random_sets_of_the_very_size(statistic, size):
    rng = np.random.default_rng(0)
    ranked = RankedGenes(rng.gamma(0.5, 1, (600, 2)))
    null = statistic(*ranked.of([rng.choice(600, size, replace=False) for _ in range(6000)]))
    favoured = np.exp(-ranked.places[:, 0] / 600 * 3 / np.sqrt(size))
    sets = [rng.choice(600, size, replace=False, p=favoured / favoured.sum()) for _ in range(30)]
    tested = ranked.test(statistic, sets, 10_000, 1, 1)
    counted = (null[:, None] >= tested.score).mean(axis=0)
    error = np.sqrt(counted * (1 - counted) / np.where(counted < 0.015, 3750, 850))
    assert (abs(tested.p_value - counted) < 4 * error + 1e-3).all()
    np.testing.assert_allclose(tested.expected.mean(axis=0), null.mean(axis=0), rtol=0.05)
