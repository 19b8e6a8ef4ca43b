"""The report as a browser lays it out. A second page holds it in frames, since the report itself runs no script."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

pytest.importorskip("matplotlib")
BROWSER = next(filter(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"]), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")

ODD = "<img src=x onerror=\"document.title='ran'\"> 細胞"
INSPECTOR = """<!DOCTYPE html><meta charset="utf-8">
<iframe src="report.html" width="1200" height="900"></iframe>
<iframe src="report.html" width="380" height="700"></iframe>
<pre id="found"></pre>
<script>
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const summary = page.querySelector("table");
  return {
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: all("img").map(picture => picture.naturalWidth),
    targets: all("nav a").map(link => page.querySelector(link.hash).innerText),
    headings: all("h3").map(heading => heading.innerText),
    names: [...summary.tBodies[0].rows].map(row => row.cells[1].innerText),
    summary_bottom: summary.getBoundingClientRect().bottom,
    verdict_colour: frame.contentWindow.getComputedStyle(page.querySelector(".good, .bad")).borderLeftStyle,
  };
}));
</script>
"""


def test_the_report_fits_a_screen_and_a_phone(fit, counts, tmp_path):
    named = fit.rename({"pattern_1": ODD, "pattern_2": "A_VERY_LONG_NAME" * 4})
    groups = ["label", {cell: f"plate {at % 2}" for at, cell in enumerate(fit.cell_names)}]
    named.report(tmp_path / "report.html", gene_sets={"a": fit.top_genes(20)["gene"][:20]}, groups=groups, data=counts)
    (tmp_path / "inspector.html").write_text(INSPECTOR, encoding="utf-8")
    flags = ["--headless", "--dump-dom", "--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (os.name == "posix" and os.geteuid() == 0)  # Chromium's sandbox refuses root.
    command = [BROWSER, *flags, (tmp_path / "inspector.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    wide, narrow = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', page, re.DOTALL)[1]))
    for found in (wide, narrow):
        assert (found["title"], found["overflow"], found["verdict_colour"]) == ("Expression programmes", 0, "solid")
        assert found["targets"] == ["Summary", "Cells", "Markers", "Gene sets", "Convergence", "Residuals"]
        assert found["headings"] == ["By label", "By groups"]
        assert found["names"] == named.pattern_names
        assert len(found["pictures"]) == 7
        assert min(found["pictures"]) > 100
    assert wide["summary_bottom"] < 900
