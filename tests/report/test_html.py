"""The page, as headless Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import prover
from prover.cli import execute

HOSTILE = "W" * 3000 + "\"'></title></svg><script>document.title='owned'</script><b>{{7*7}}\u202e\x1b"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""

# The page runs no script, so one around it looks in.
HARNESS = """<!doctype html><body><pre></pre>%s<script>
const look = frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect(), height = element => element ? box(element).height : 0;
  const pixels = image => {
    const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return [...canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data];
  };
  return {
    title: page.title, text: page.body.textContent, tags: [...new Set(all("*").map(element => element.localName))],
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight, sections: all("section").length,
    broken: all("a[href]").map(link => link.getAttribute("href")).filter(to => !page.getElementById(to.slice(1))),
    columns: all("[aria-label='Bits by layer'] .column").map(column => ({
      reached: height(column.querySelector(".dark")), proved: height(column.querySelector(".pale")),
      claimed: !!column.querySelector(".claim"), width: box(column).width,
    })),
    nodes: all(".node").map(node => ({
      mood: node.classList[1], fill: getComputedStyle(node.querySelector("rect")).fill,
      x: box(node.querySelector("rect")).x, y: box(node.querySelector("rect")).y,
    })),
    panels: all(".panel").map(panel => [...panel.querySelectorAll(".column")].map(column => column.classList[1])),
    pictures: all("img").map(image => ({width: image.naturalWidth, pixels: pixels(image)})),
  };
};
const pages = () => [...document.querySelectorAll("iframe")].map(look);
onload = () => document.querySelector("pre").textContent = JSON.stringify(pages());
</script>"""


def small(name=""):
    """Under 16 bits, the first layer is safe and one channel of the second is not."""
    builder = prover.Builder()
    x = builder.conv(builder.input([3, 6, 8], 0, 255, name=name or "x"), np.ones((2, 3, 1, 1), int), name=name)
    weights = np.array([[1, 1], [-1, 1], [30, 30]]).reshape(3, 2, 1, 1)
    return builder.build(builder.conv(builder.relu(x), weights))


def chain(layers):
    builder = prover.Builder()
    x = builder.input([2], 0, 3)
    for _ in range(layers):
        x = builder.clamp(builder.dense(x, [[1, 2], [3, -1]]), 0, 3)
    return builder.build(x)


IMAGE = np.random.default_rng(0).integers(0, 100, (3, 6, 8))
IMAGE[:, 0, 0], IMAGE[:, 2, 5] = 0, 255


@pytest.fixture(scope="module")
def pages(tmp_path_factory, shared):
    """Each page's path, by name."""
    folder = tmp_path_factory.mktemp("pages")
    model, hostile, large, broken, image = (
        folder / name for name in ("small.whg", "<b>&.whg", "large.whg", "broken.whg", "in.npz")
    )
    for graph, path in (small(), model), (small(HOSTILE), hostile), (chain(500), large):
        prover.save(graph, path)
    broken.write_text("<i>no model")
    np.savez(image, x=IMAGE)
    prover.certify(model, out=folder / "cert.json")
    commands = {
        "prove": (1, [model, "--bits", 16]),
        "widths": (0, ["widths", model]),
        "explain": (1, ["explain", model, image, "--bits", 16]),
        "holds": (3, ["explain", model, image]),
        "audit": (0, ["audit", folder / "cert.json", model]),
        "alone": (3, ["audit", shared / "data/wai/int_synth.cert.json"]),
        "several": (2, [model, hostile, broken, "--bits", 16, "--jobs", 2]),
        "hostile": (1, ["explain", hostile, image, "--bits", 16]),
        "large": (0, [large, "--bits", 16, "--timeout", 600]),
        "no time": (3, [model, "--timeout", 0]),
    }
    for name, (code, arguments) in commands.items():
        assert execute([*map(str, arguments), f"--out={folder / 'out'}", f"--html={folder / name}.html"]) == code, name
    return {name: folder / f"{name}.html" for name in commands}


@pytest.fixture(scope="module")
def seen(pages, tmp_path_factory):
    """What Chromium finds in each page, at a desktop's width and, under "narrow", at a phone's."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    folder = tmp_path_factory.mktemp("browser")
    frames = {name: (path, 1200) for name, path in pages.items()} | {"narrow": (pages["hostile"], 400)}
    tags = (f'<iframe src="{path.as_uri()}" width="{width}" height="800"></iframe>' for path, width in frames.values())
    (harness := folder / "harness.html").write_text(HARNESS % "".join(tags))
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return dict(zip(frames, json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.S)[1])), strict=True))


@pytest.mark.slow
def test_every_page_stands_alone(seen, pages):
    for name, page in seen.items():
        assert (page["fetched"], page["broken"], page["sideways"]) == ([], [], False), name
        assert "script" not in page["tags"], name
    for path in pages.values():
        assert not re.search(r"https?:|@import|url\(", path.read_text()), path.name


@pytest.mark.slow
def test_the_chart_is_drawn_to_scale(seen):
    first, second = seen["widths"]["columns"]
    assert (first["reached"], second["reached"]) == (first["proved"], second["proved"])
    # 765 takes 11 bits, and 60 * 765 takes 17.
    assert first["proved"] / second["proved"] == pytest.approx(11 / 17, abs=0.01)
    assert "0 open bits" in seen["widths"]["text"]
    assert [column["claimed"] for column in seen["prove"]["columns"]] == [True, True]


@pytest.mark.slow
def test_the_graph_and_the_channels_are_coloured_by_verdict(seen):
    nodes = seen["prove"]["nodes"]
    assert [node["mood"] for node in nodes] == ["proved", "unclaimed", "refuted"]
    assert len({node["fill"] for node in nodes}) == 3
    assert seen["prove"]["panels"] == [["proved", "proved", "refuted"]]  # the first layer has bits to spare
    assert {node["mood"] for node in seen["audit"]["nodes"]} == {"proved"}


@pytest.mark.slow
def test_nothing_looks_proved_that_is_not(seen):
    for name, mood in ("holds", "holds"), ("no time", "unknown"):
        assert {node["mood"] for node in seen[name]["nodes"]} == {mood}
        assert not any(column["proved"] for column in seen[name]["columns"])
    assert "no proof" in seen["holds"]["text"]


@pytest.mark.slow
def test_the_pictures_are_the_input_and_what_is_left_of_it(seen):
    given, shrunk = (np.reshape(p["pixels"], (-1, p["width"], 4)) for p in seen["explain"]["pictures"])
    assert np.array_equal(given[..., :3], np.moveaxis(IMAGE, 0, -1))
    assert np.argwhere(shrunk[..., 3]).tolist() == [[2, 5]]
    assert "MOVES" in seen["explain"]["text"] and "give it 17 bits" in seen["explain"]["text"]
    assert len(seen["prove"]["pictures"]) == 1


@pytest.mark.slow
def test_hostile_names_stay_text(seen):
    for name in "hostile", "several":
        page = seen[name]
        assert "owned" not in page["title"] and "b" not in page["tags"]
        assert "<b>&.whg" in page["text"] and "</script><b>{{7*7}}" in page["text"]
        assert not {"\u202e", "\x1b"} & set(page["text"])


def test_a_short_hostile_name_is_shown_whole(tmp_path):
    prover.save(small('<u>{{7*7}}\u202e"'), model := tmp_path / "m.whg")
    assert execute([str(model), "--bits", "8", f"--out={tmp_path}", f"--html={tmp_path / 'p.html'}"]) == 1
    page = (tmp_path / "p.html").read_text()
    assert "<u>" not in page and "&lt;u&gt;{{7*7}}\\u202e&#34;" in page


@pytest.mark.slow
def test_several_models_share_a_page_with_the_one_that_cannot_be_read(seen):
    page = seen["several"]
    assert (page["sections"], len(page["panels"])) == (2, 2)
    assert "3 models" in page["text"] and "it is not a WHG" in page["text"]


@pytest.mark.slow
def test_a_certificate_with_no_graph_shows_what_it_claims(seen, shared):
    (entry,) = json.loads((shared / "data/wai/int_synth.cert.json").read_text())["graphs"]
    page = seen["alone"]
    assert [(c["claimed"], c["proved"]) for c in page["columns"]] == [(True, 0)] * len(entry["nodes"])
    assert page["nodes"] == [] and "without the graph" in page["text"]


@pytest.mark.slow
def test_a_thousand_nodes_fit_a_few_screens(seen, pages):
    page = seen["large"]
    assert len({(node["x"], node["y"]) for node in page["nodes"]}) == 1000
    assert len(page["columns"]) == 500 and min(column["width"] for column in page["columns"]) >= 1
    assert page["height"] < 3000 and pages["large"].stat().st_size < 1 << 20


def test_the_page_never_replaces_an_input(tmp_path, capsys):
    prover.save(small(), model := tmp_path / "m.whg")
    before = model.read_bytes()
    assert execute([str(model), "--html", str(model)]) == 2
    assert model.read_bytes() == before and "would overwrite" in capsys.readouterr().err


def test_neither_the_page_nor_explain_is_loaded_unasked(tmp_path):
    prover.save(small(), model := tmp_path / "m.whg")
    script = f"import sys, prover.cli; prover.cli.execute([{str(model)!r}]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "prover.jobs" in loaded
    assert not {"jinja2", "prover.explanation", "prover.report.page", "prover.report.sketch"} & set(loaded)
