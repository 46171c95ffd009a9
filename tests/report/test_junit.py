from xml.etree import ElementTree

import prover
from tests.support.documents import command

HOSTILE = '<b>&"[red]\x1b[2J\x00]]>../../x'


def test_each_claim_is_a_test_and_names_stay_text(capsys, tmp_path):
    net = prover.Builder()
    x = net.dense(net.input([2], 0, 9, name=HOSTILE), [[1, 1]], name="small")
    prover.save(net.build(net.dense(x, [[100]], name=HOSTILE + "2")), model := tmp_path / "net.whg")
    (tmp_path / "empty.whg").touch()
    ran = command(
        capsys, model, tmp_path / "empty.whg", "--bits", 8, "--junit", tmp_path / "j.xml", "--out", tmp_path / "out"
    )

    root = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    (failed,) = root.findall(".//failure/..")
    assert '<b>&"[red]\\x1b[2J\\x00]]>' in failed.get("name")
    assert "1800" in failed[0].text
    assert "\x1b" not in ran.out
    assert {path.parent for path in tmp_path.rglob("*.npz")} == {tmp_path / "out" / "net"}
