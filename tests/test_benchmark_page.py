import re
from pathlib import Path

import pytest

from tests.benchmarks import page
from tests.benchmarks.figures import Recorder, against, percent, size, span

BLANK = "Before.\n\n<!-- table speed -->\n<!-- end -->\n\nBetween.\n\n<!-- table gaps -->\n<!-- end -->\n\nAfter.\n"
ROOT = Path(__file__).parents[1]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "page.md").write_text(BLANK, encoding="utf-8")
    return tmp_path / "page.md"


def rows(path, table):
    return [list(row.values()) for row in page.read_rows(path.read_text(encoding="utf-8"), table)]


def test_a_later_run_rewrites_only_its_own_rows(path):
    for model, threads in [("a|b", 1), ("a|b", 2), (r"c\1", 1)]:
        Recorder(path)("speed", {"Model": model, "Threads": threads}, {"Time": "1 µs"})
    Recorder(path)("speed", {"Model": "a|b", "Threads": 2}, {"Time": "2 µs", "Peers": "none"})
    Recorder(path, "x86-avx2")("speed", {"Model": "a|b", "Threads": 1}, {"Time": "3 µs"})
    assert rows(path, "speed") == [
        ["a|b", "1", "1 µs", ""],
        ["a|b", "2", "2 µs", "none"],
        [r"c\1", "1", "1 µs", ""],
        ["a|b, on x86-avx2", "1", "3 µs", ""],
    ]
    assert Recorder(path, "x86-avx2").earlier("speed", {"Model": "a|b", "Threads": 1})["Time"] == "3 µs"
    assert page.emptied(path.read_text(encoding="utf-8")) == BLANK


def test_the_gaps_are_sorted_by_must_and_then_by_goal(path):
    Recorder(path).goal("both met", 7, 4, 6)
    Recorder(path).goal("near its goal", 0.22, 0.5, 0.2, span)
    Recorder(path).goal("far from its goal", 660e6, 1e9, 50e6, size)
    Recorder(path).limit("a cost", 0.03, 0.02, None, percent)
    Recorder(path).goal("a narrow miss", 1.4999, 1.5, 2)
    assert rows(path, "gaps") == [
        ["a cost", "3%", "2%", "", "1.50x", ""],
        ["a narrow miss", "1.50x", "1.5x", "2x", "1.01x", "1.34x"],
        ["far from its goal", "660 MB", "1,000 MB", "50 MB", "met", "13.20x"],
        ["near its goal", "220 ms", "500 ms", "200 ms", "met", "1.10x"],
        ["both met", "7.00x", "4x", "6x", "met", "met"],
    ]


def test_a_ratio_is_against_the_fastest_peer():
    cells = {"edgekit": "2.00 ms", "Peers": "b 5.00 ms; a 1.20 s", "Ratio": "2.50x"}
    assert against({"a": 1.2, "edgekit": 0.002, "b": 0.005}) == (cells, 2.5)
    assert against({"edgekit": 0.002}) == ({"edgekit": "2.00 ms", "Peers": "none", "Ratio": ""}, None)


def test_a_table_without_a_place_is_an_error_and_changes_nothing(path):
    with pytest.raises(LookupError, match="memory"):
        Recorder(path)("memory", {"Model": "a"}, {"Peak": "1 MB"})
    assert path.read_text(encoding="utf-8") == BLANK


def test_the_docs_have_a_readable_place_for_every_table():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests/benchmarks").glob("*.py"))
    tables = set(re.findall(r'\brecord(?:\(|, )\s*"([a-z]+)", (?:\{|recipe)', sources))
    assert len(tables) > 10
    for table in {"gaps", "machine", *tables}:
        page.read_rows((ROOT / "docs/performance.md").read_text(encoding="utf-8"), table)
