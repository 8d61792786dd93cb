import pytest

from edgekit import EdgekitError
from edgekit.io import open_events
from tests.evt_streams import some_events

EVENTS = some_events(400, 1_234_567)


def rows(pattern, events=EVENTS):
    return "".join(
        pattern.format(i=i, t=t, s=t / 1e6, ms=t / 1e3, x=x, y=y, p=p, sign=2 * p - 1, on=bool(p)) + "\n"
        for i, (t, x, y, p) in enumerate(events.tolist())
    )


def opened(tmp_path, text):
    path = tmp_path / "events.csv"
    path.write_bytes(text.encode())
    return open_events(path)


PLAIN = rows("{t} {x} {y} {p}")
FORMS = {
    "microseconds": PLAIN,
    "seconds": rows("{s:.9f} {x} {y} {sign}"),
    "savetxt": rows("{t:.18e} {x:.18e} {y:.18e} {p:.18e}"),
    "windows": "\ufeff" + rows("{s},{x},{y},{p}\r"),
    "old-mac": PLAIN.replace("\n", "\r"),
    "no-last-newline": PLAIN[:-1],
    "decimal-commas": rows("{s};{x};{y};{p}").replace(".", ","),
    "decimal-commas-and-tabs": rows("{s}\t{x}\t{y}\t{p}").replace(".", ","),
    "quoted": '"t","x","y","p"\n' + rows('"{t}","{x}","{y}","{p}",'),
    "comments-and-gaps": "# a drive\n\nMy recording\n" + rows("{t}, {x}, {y}, {p} # note\n\n,,,\n// more"),
    "reordered": "Polarity;Y;X;Timestamp\n" + rows("{p};{y};{x};{t}"),
    "names-in-a-comment": "# y x p t\n" + rows("{y} {x} {p} {t}"),
    "milliseconds": "time [ms]\tx\ty\tpol\n" + rows("{ms}\t{x}\t{y}\t{p}"),
    "nanoseconds": "timestampNs x y p\n" + rows("{t}000 {x} {y} {p}"),
    "pandas": ",t,x,y,on\n" + rows("{i},{t},{x},{y},{on}"),
    "other-columns": "camera,t,x,y,p,depth\n" + rows("left,{t},{x},{y},{p},"),
    "an-empty-tab-cell": "t\tx\tnote\ty\tp\n" + rows("{t}\t{x}\t\t{y}\t{p}"),
    "an-empty-last-cell-and-an-index": ",t,x,y,p,note\n" + rows("{i},{t},{x},{y},{p},"),
    "a-cell-with-spaces": "t,x,y,p,note\nus,px,px,,\n" + rows("{t},{x},{y},{p},the left of two cameras"),
    "spaces-in-later-cells": "n\tt\tx\ty\tp\n" + rows("a b\t{t}\t{x}\t{y}\t{p}").replace("a b", "a", 1),
    "aligned-with-tabs": "t\tx\ty\tp\n" + rows("{t}\t\t{x}\t{y}\t{p}"),
    "metavision": rows("{x},{y},{p},{t}"),
    "header-twice": "t x y p\n" + PLAIN[: PLAIN.index("\n") + 1] + "t x y p\n" + PLAIN[PLAIN.index("\n") + 1 :],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(tmp_path, form):
    recording = opened(tmp_path, FORMS[form])
    assert recording.read().tobytes() == EVENTS.tobytes() and recording.size is None
    assert recording.notes == ["the columns have no names and are read as x, y, p, t"] * (form == "metavision")


@pytest.mark.parametrize(
    "header",
    ["304 240", "304,240,,", "304x240\nt x y p", "%geometry:304,240", "# height: 240, width: 304", "t,x@304,y@240,on"],
)
def test_a_size_above_the_rows(tmp_path, header):
    recording = opened(tmp_path, f"{header}\n{PLAIN}")
    assert recording.read().tobytes() == EVENTS.tobytes() and recording.size == (304, 240)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "mac-roman"])
def test_a_micro_sign_as_spreadsheets_save_it(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("time (\u00b5s) x y p\n" + PLAIN, encoding)
    assert open_events(tmp_path / "a.csv").read().tobytes() == EVENTS.tobytes()


def test_the_unit_holds_over_many_blocks(tmp_path):
    events = some_events(60_000)
    events["t"][:40_000] = 0
    text = rows("{s:g} {x} {y} {p}", events)
    assert opened(tmp_path, text).read().tobytes() == events.tobytes()
    with pytest.raises(EdgekitError, match="line 60,001: 'x' is not a finite number"):
        opened(tmp_path, text + "1 x 2 1\n" + PLAIN).read()


@pytest.mark.parametrize("text", [PLAIN[:-3], FORMS["seconds"][:-14], FORMS["metavision"][:-3]])
def test_a_cut_row_is_left_out(tmp_path, text):
    recording = opened(tmp_path, text)
    assert recording.read().tobytes() == EVENTS[:-1].tobytes()
    assert "cut short in line 400" in " ".join(recording.notes)


@pytest.mark.parametrize("text", ["", "t,x,y,p\n", "# nothing\n", "304 240\n"])
def test_no_events(tmp_path, text):
    assert not len(opened(tmp_path, text).read())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "1 2 3\n" + PLAIN, "line 401: has 3 columns, not 4"),
        (PLAIN + "nan 2 3 1\n", "line 401: 'nan' is not a finite number"),
        ("t,x,y,p\n" + rows("{t},{x},{y},{p}") + "5,,3,1\n", "line 402: the cell in column 2 is empty"),
        (rows("{t}\t{x}\t{y}\t{p}") + "5\t2\t3\t\n", "line 401: the cell in column 4 is empty"),
        ("5\t\t3\t1\n" + rows("{t}\t{x}\t{y}\t{p}"), "line 1: the cell in column 2 is empty"),
        (rows("{t},{x},{y},{p}") + "1 234,2,3,1\n", "line 401: '1 234' is not a finite number"),
        ("t\tx\tnote\ty\tp\n" + rows("1 000\t{x}\t\t{y}\t{p}"), "line 2: '1 000' is not a finite number"),
        ("t_us,x,y,p\n" + rows("1.7E+15,{x},{y},{p}"), "lost their last digits"),
        (rows("{i} {t} {x} {y} {p}"), "has 5 columns; name t, x, y and p"),
        (rows("{p} {t} {x} {y}"), "cannot tell the order"),
        ("y,x,t,value\n" + rows("{y},{x},{t},{p}"), "need the columns t, x, y and p"),
        (rows("{t}.5 {x} {y} {p}", some_events(2000)), "name the column t_s, t_ms or t_us"),
        (rows("{t:,};{x};{y};{p}", some_events(50, 100_000)), "unit of the time '.*' is unclear"),
        ("#N/A,1,2,1\n" + rows("{t},{x},{y},{p}"), "line 1: '#N/A' is not a finite number"),
        ("time,timestamp,x,y,p\n1,1,1,1,1\n", "could be t"),
        ("Dear reader,\nno events here.\n", "unknown format"),
        ("1 " * 40_000, "line of over"),
        (PLAIN.encode("utf-16-le").decode(), "not UTF-8"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text(tmp_path, text, message):
    with pytest.raises(EdgekitError, match=r"events\.csv.*" + message):
        opened(tmp_path, text).read()
