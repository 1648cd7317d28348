import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from lmfmri.data.stimulus.timings import read_timings
from lmfmri.errors import InputError

INTERVALS = [
    (0, 0.5, "sp"),
    (0.5, 1, "cœur "),
    (1, 1.5, ""),
    (1.5, 2.25, 'a ""b""'),
    (2.25, 3, "#"),
]
TABLE = "word,onset,offset\nnull,0.5,1\nsp,1,1.5\nété,1.5,2.25\n"


def long_textgrid(*tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", "xmax = 3"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers, 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0"]
        lines += ["xmax = 3", f"intervals: size = {len(intervals)}"]
        for n, (start, stop, text) in enumerate(intervals, 1):
            lines += [f"intervals [{n}]:", f"xmin = {start}", f"xmax = {stop}", f'text = "{text}"']
    return "\n".join(lines) + "\n"


def short_textgrid(header):
    lines = [f'File type = "{header}"', 'Object class = "TextGrid"', "", "0", "3", "<exists>", "1"]
    lines += ['"IntervalTier"', '"words"', "0", "3", str(len(INTERVALS))]
    return "\n".join(lines + [f'{a}\n{b}\n"{text}"' for a, b, text in INTERVALS])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        long_textgrid(("any name", INTERVALS)),
        long_textgrid(("phones", [(0, 3, "k")]), ("A - words", INTERVALS)),
        short_textgrid("ooTextFile"),
        short_textgrid("ooTextFile short"),
    ],
    ids=["long", "two tiers", "short", "old short"],
)
def test_textgrids(tmp_path, text, encoding, newline):
    (path := tmp_path / "a.TextGrid").write_text(text, encoding=encoding, newline=newline)
    timings = read_timings(path)
    assert timings.labels == ["cœur", 'a "b"']
    assert (timings.onsets.tolist(), timings.offsets.tolist()) == ([0.5, 1.5], [1, 2.25])


def test_a_label_with_a_line_break(tmp_path):
    (path := tmp_path / "a.TextGrid").write_text(long_textgrid(("w", [(0, 3, "ice\ncream")])))
    assert read_timings(path).labels == ["ice cream"]


def test_unclear_tiers_must_be_named(tmp_path):
    path = tmp_path / "a.TextGrid"
    path.write_text(long_textgrid(("x", [(0, 3, "k")]), ("y", INTERVALS)))
    with pytest.raises(InputError, match=r"\['x', 'y'\].*tier:"):
        read_timings(path)
    assert read_timings(path, tier="x").labels == ["k"]


@pytest.mark.parametrize("keep", [0, 60, -20, -62])
def test_a_cut_textgrid_is_refused(tmp_path, keep):
    (path := tmp_path / "a.TextGrid").write_text(long_textgrid(("w", INTERVALS))[:keep])
    with pytest.raises(InputError, match="not a complete TextGrid"):
        read_timings(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",", "   "),
        TABLE.replace(",", ", "),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("word,onset,offset", " Word ,Onset (s),OFFSET"),
        "Timings of run 1\n\n" + TABLE.replace("\n", "\n,,\n\n"),
        ",onset,duration,text\n0,0.5,0.5,null\n1,1.5,0.75,été\n2,n/a,n/a,<sil>\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    (path := tmp_path / "a.csv").write_text(text, encoding=encoding)
    timings = read_timings(path)
    assert timings.labels == ["null", "été"]
    assert (timings.onsets.tolist(), timings.offsets.tolist()) == ([0.5, 1.5], [1, 2.25])


def test_parquet(tmp_path):
    table = pyarrow.table({"word": ["a", None, "b"], "onset": [0, 1, 2], "offset": [1.0, 2, 3.5]})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    assert read_timings(path).offsets.tolist() == [1, 3.5]


def test_a_lone_quotation_mark_is_a_token(tmp_path):
    (path := tmp_path / "a.tsv").write_text('word\tonset\toffset\n"\t0\t0\nhi\t0\t1\n"\t1\t1\n')
    assert read_timings(path).labels == ['"', "hi", '"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,0,1\n", "no header row"),
        ("word,onset,offset\n", "no words"),
        ("word,onset,offset\na,0,1\nb,,2\n", "line 3: onset is ''"),
        ("word,onset,offset\na,0,5,1,5\n", "line 2: 5 cells"),
        ("word,onset,offset\na,2,1\n", "line 2: 'a' ends"),
        ("word,onset,offset\na,50,51\nb,0,1\n", "line 3: time goes back"),
        ("word,onset,offset,Onset\na,0,1,2\n", "more than one column"),
    ],
)
def test_refusals(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_timings(path)


def test_real_timings(real_data):
    (alice,) = (real_data / "alice_fmri/stim").glob("*.TextGrid")
    assert len(read_timings(alice).labels) == 2127
    lpp, sections = real_data / "lpp", range(1, 10)
    marked = [read_timings(lpp / f"onsets/word+punctuation_run{n}.csv") for n in sections]
    assert sum(t.is_word.sum() for t in marked) == 15_426
    assert sum((~t.is_word).sum() for t in marked) == 4_482
    for n in sections:
        grid = read_timings(lpp / f"annotation/lppEN_section{n}.TextGrid")
        table = read_timings(lpp / "annotation/lppEN_word_information.csv", section=str(n))
        assert grid.labels[:8] == table.labels[:8]
        assert np.isclose(grid.offsets[-1], table.offsets[-1], atol=0.01)


def test_the_quirks_of_the_real_word_table(real_data):
    path = real_data / "lpp/annotation/lppEN_word_information.csv"
    sections = [read_timings(path, section=str(n)) for n in range(1, 10)]
    labels = [label for timings in sections for label in timings.labels]
    assert len(labels) == 15_376 - 31
    assert "naive" in labels
    assert not {"TRUE", "FALSE"} & set(labels)
    # Its second half, "not", has a row of its own with no word.
    assert sections[0].offsets[labels.index("hasnt")] == pytest.approx(125.858)
    with pytest.raises(InputError, match="time goes back"):
        read_timings(path)


@pytest.mark.parametrize(("onset", "n_words"), [(6, 3), (4, 4)])
def test_a_row_of_sums_is_no_word(tmp_path, onset, n_words):
    text = f"word,onset,offset\na,1,2\nb,2,3\nc,3,4\nTotal,{onset},9\n"
    (path := tmp_path / "a.csv").write_text(text)
    assert len(read_timings(path).labels) == n_words


def test_a_cell_with_a_line_break_is_named(tmp_path):
    (path := tmp_path / "a.csv").write_text('onset,offset,word\n1,2,"ice\ncream"\n2,3,b\n')
    with pytest.raises(InputError, match="line 2: a cell holds a line break"):
        read_timings(path)
