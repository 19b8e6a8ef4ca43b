import base64
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.patterns import embedding

pytest.importorskip("matplotlib")

ODD = '<script>"$\\x$ & 細胞'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def drawn_texts(self):
        drawings = [base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith("data:")]
        return [[text.strip() for text in ElementTree.fromstring(svg).itertext()] for svg in drawings]


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_a_full_report_keeps_names_as_text(fit, counts, tmp_path):
    data = counts.copy()
    data.var_names = [f"<b>{name}" for name in data.var_names]
    data.obs["kind"] = [ODD, "line\x01break", None] * 50
    data.obsm["X_umap"] = fit.cell_mean[:, :2]
    table = pl.DataFrame(
        {"n_patterns": [2, 3], "error": [2.0, 1], "excess_se": 0.1, "stability": 1.0, "min_stability": 1.0}
    )
    named = replace(fit, annotations=data, choice=cg.PatternChoice(3, "Because.", table, 0)).rename({"pattern_1": ODD})
    named.save(tmp_path / "fit.h5ad")
    data.write_h5ad(tmp_path / "data.h5ad")
    (tmp_path / "sets.gmt").write_text("\t".join(["<i>set", "", *named.top_genes(20)["gene"][:20]]))
    files = {name: str(tmp_path / name) for name in ("fit.h5ad", "data.h5ad", "sets.gmt", "report.html")}
    options = ["--data", files["data.h5ad"], "--gene-sets", files["sets.gmt"], "--groups", "kind"]
    assert main(["report", files["fit.h5ad"], "-o", files["report.html"], *options]) == 0

    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(link.startswith(("#", "data:image/")) for link in page.links)
    assert {ODD, "<i>set", "Because.", fit.diagnostics.verdict} <= set(page.texts)
    drawn = page.drawn_texts()
    assert len(drawn) == 7
    assert {ODD, "line break", "(missing)"} <= set(drawn[1])


def test_each_of_several_groupings_is_shown_with_a_map_of_the_weights(fit, tmp_path):
    annotations = fit.annotations.copy()
    annotations.obs["plate"] = np.arange(150) % 2
    annotations.var["symbol"], annotations.var_names = fit.gene_names, [f"ENSG{at:011}" for at in range(200)]
    replace(fit, annotations=annotations).save(path := tmp_path / "fit.h5ad")
    assert main(["report", str(path), "-o", str(tmp_path / "r.html"), "--groups", "label", "--groups", "plate"]) == 0
    page = Page(tmp_path / "r.html")
    assert {"By label", "By plate", "highest in label", "highest in plate", *fit.patterns["trust"]} <= set(page.texts)
    assert "The cell weights, on a map made from those weights." in page.texts
    assert set(fit.suggest_names().values()) <= set(page.texts)
    assert not any("ENSG" in text for texts in (page.texts, *page.drawn_texts()) for text in texts)


def test_batch_effects_are_reported_and_mark_no_pattern(counts, tmp_path):
    """One batch holds nearly all the cells of one programme, and has six times as much of five other genes."""
    random, is_first = np.random.default_rng(0), (counts.obs["label"] == counts.obs["label"].iloc[0]).to_numpy()
    batch = np.where(np.tile(is_first, 4) ^ (random.random(600) < 0.15), "new", "old")
    effects = np.where((batch == "new")[:, None], np.r_[np.exp(random.uniform(-0.7, 0.7, 200)), [6] * 5], 1)
    values = random.poisson(np.c_[np.tile(counts.X.toarray(), (4, 1)), np.full((600, 5), 3)] * effects)
    fit = cg.factorize(values, 3, batch_key=batch, seed=0)
    assert max(map(int, fit.markers()["gene"])) < 200
    assert set(fit.associate(np.tile(is_first, 4))["unit"]) == {"batch"}
    fit.report(tmp_path / "r.html", data=values)
    texts = Page(tmp_path / "r.html").texts
    raised = texts[texts.index("new") + 3]
    genes = [int(gene.partition(" ")[0]) for gene in raised.split(", ")]
    assert genes == np.argsort(-fit.batch_effects[:, 0])[:5].tolist()
    assert fit.batch_effects[200:, 0].min() > 1.5


def test_the_map_of_the_weights_keeps_types_apart_past_its_sample(made_up, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_MAPPED", 100)
    types = np.arange(300) % 3
    shares = np.eye(3)[types] + np.random.default_rng(0).uniform(0, 0.1, (300, 3))
    assert cg.metrics.silhouette(embedding.embedding_of(made_up(np.ones((2, 3)), shares)), types) > 0.7


@pytest.mark.parametrize("k", [1, 2])
def test_a_report_on_a_run_that_barely_began(counts, tmp_path, k):
    with pytest.warns(cg.ConvergenceWarning):
        fit = cg.factorize(counts, k, n_iterations=2, seed=0)
    fit.report(tmp_path / "report.html")
    assert any(text.startswith("Not converged") for text in Page(tmp_path / "report.html").texts)


def test_a_report_on_a_result_from_r(shared, tmp_path):
    assert main(["report", str(shared / "reference/cogaps/gist_toCSV"), "-o", str(tmp_path / "r.html")]) == 0
    assert any(text.startswith("Unknown") for text in Page(tmp_path / "r.html").texts)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("report.h5ad", {}, "must end in .html"),
        ("report.html", {"method": "z"}, "needs gene_sets"),
        ("report.html", {"basis": "umap"}, "no embedding"),
        ("report.html", {"groups": "nothing"}, "column of obs"),
    ],
)
def test_refusals_write_nothing(fit, tmp_path, name, options, message):
    with pytest.raises(cg.InputError, match=message):
        fit.report(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_boxes_span_each_groups_quartiles(fit, counts):
    [axes] = cg.plot.pattern_weights(fit, "label", patterns="pattern_2").axes
    for name, box in zip(labels(axes.yaxis), axes.patches, strict=True):
        quartiles = np.percentile(fit.cell_mean[counts.obs["label"] == name, 1], [25, 75])
        np.testing.assert_allclose([box.get_x(), box.get_x() + box.get_width()], quartiles, atol=1e-6)


def test_each_point_has_its_own_cells_weight(fit):
    dots = cg.plot.pattern_embedding(fit, fit.cell_mean[:, :2], patterns="pattern_2").axes[0].collections[0]
    np.testing.assert_array_equal(dots.get_array(), dots.get_offsets()[:, 1])


def test_heat_maps_show_the_named_genes(fit, counts):
    axes = cg.plot.marker_heatmap(fit, counts, n=2).axes[0]
    genes = fit.top_genes(2)["gene"].to_list()
    assert labels(axes.yaxis) == genes
    values = fit.transform.apply(counts.X)[:, counts.var_names.get_indexer(genes)].toarray()
    np.testing.assert_allclose(np.sort(axes.images[0].get_array()), np.sort((values / values.max(axis=0)).T), rtol=1e-5)
    shown = cg.plot.residuals(fit, counts, genes, groups="label").axes[0].images[0].get_array()
    np.testing.assert_allclose(np.sort(shown), np.sort(fit.residuals(counts, genes).T), rtol=1e-5)
    above = cg.plot.z_scores(fit, 20).axes[0].images[0].get_array()
    np.testing.assert_array_equal(above.sum(axis=1), (fit.z_scores() > 20).sum(axis=0))
