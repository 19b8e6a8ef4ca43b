import re
from pathlib import Path

import polars as pl
import pytest

import cellgaps as cg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def stand_in_for_the_tutorials_downloads():
    """Simulated cells with the columns of Kang's file, and a gene set for each planted programme."""
    data = cg.simulate(960, 600, n_patterns=12, seed=0)
    data.obs["cell_type"] = data.obs["label"]
    data.obs["label"] = ["ctrl", "stim"] * 480
    data.obs["replicate"] = [f"patient_{cell // 120}" for cell in range(960)]
    cg.write(data, "kang_2018.h5ad")
    raised = data.varm["de_factors"].argsort(axis=0)[-25:].T
    lines = ["\t".join([f"set_{number}", "planted", *data.var_names[rows]]) for number, rows in enumerate(raised)]
    Path("hallmark.gmt").write_text("\n".join(lines), encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "tutorial.md":
        stand_in_for_the_tutorials_downloads()
    names = {"__name__": "__main__"}
    with pl.Config():  # The tutorial changes how tables print.
        for example in examples(page):
            exec(compile(example, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_no_advice_asks_pypi_for_cellgaps():
    """It is not there, so that would install nothing, or a stranger's package."""
    advice = re.compile(r"""install\W+cellgaps|['"]cellgaps\[""")
    texts = [*PAGES, *(ROOT / "python").rglob("*.py")]
    assert [path.name for path in texts if advice.search(path.read_text(encoding="utf-8"))] == []
