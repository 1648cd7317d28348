"""lmfmri replaces or deletes only the files that it wrote and that nobody has changed."""

import json
import random
import shutil

import pytest
from builders import lmfmri

from lmfmri import api, outputs
from lmfmri.errors import InputError
from lmfmri.outputs import open_outputs


def write(folder, files, group="report"):
    with open_outputs(folder) as opened, opened.writing(group) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)


def visible(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    found = {file.relative_to(folder).as_posix(): file.read_text() for file in files}
    return {name: text for name, text in found.items() if not name.startswith(".")}


def test_its_own_files_are_replaced_and_removed_wherever_the_folder_is(tmp_path):
    write(tmp_path / "a", {"x": "1", "deep/er/y": "1"})
    folder = shutil.move(tmp_path / "a", tmp_path / "b")
    write(folder, {"x": "2"})
    assert visible(folder) == {"x": "2"}
    assert not (folder / "deep").exists()


def test_a_changed_file_moves_aside_only_if_it_is_in_the_way(tmp_path, capsys):
    write(tmp_path, {"x": "1", "y": "1"})
    for name in "xyz":
        (tmp_path / name).write_text(f"my {name}")
    write(tmp_path, {"x": "2", "z": "2"})
    assert visible(tmp_path) == {
        "x": "2", "y": "my y", "z": "2", "kept/1/x": "my x", "kept/1/z": "my z"
    }  # fmt: skip
    assert "kept/1" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(10))
def test_no_edit_is_lost_and_nothing_else_piles_up_even_after_interruptions(
    tmp_path, monkeypatch, seed
):
    rng, names, edits, move = random.Random(seed), ["a", "b", "c/d", "c/e"], set(), outputs._move

    def unreliable(source, target):
        if rng.random() < 0.2:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(outputs, "_move", unreliable)
    for step in range(30):
        if rng.random() < 0.3:
            (file := tmp_path / rng.choice(names)).parent.mkdir(exist_ok=True)
            if not file.exists() or file.read_text() not in edits:
                file.write_text(f"edit {step}")
                edits.add(f"edit {step}")
        try:
            write(tmp_path, dict.fromkeys(rng.sample(names, 2), str(step)))
        except KeyboardInterrupt:
            continue
    found = visible(tmp_path)
    assert edits <= set(found.values())
    assert {text for name, text in found.items() if name.startswith("kept/")} <= edits


def test_links_and_another_persons_record_do_not_lead_outside(tmp_path):
    write(out := tmp_path / "out", {"x": "mine", "y": "mine"})
    (outside := tmp_path / "outside").write_text("mine")
    (out / "y").unlink()
    (out / "y").symlink_to(outside)
    record = out / ".lmfmri-files/written.json"
    groups = json.loads(record.read_text())
    groups["report"]["files"]["../outside"] = groups["report"]["files"]["x"]
    record.write_text(json.dumps(groups))
    write(out, {"y": "new"})
    assert outside.read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["report.html", "figures/own.png", "store/drafts/paper.txt", "mlflow.db", "export/a/b"]
)
def test_a_folder_with_other_files_in_the_way_is_refused(study, tmp_path, name):
    (file := tmp_path / "paper" / name).parent.mkdir(parents=True)
    file.write_text("mine")
    for command in (api.score, api.export):
        with pytest.raises(InputError, match=f"already has {name.partition('/')[0]}"):
            command(study, "word-rate", tmp_path / "paper")
    assert visible(tmp_path / "paper") == {name: "mine"}


def test_the_demo_leaves_another_folder_named_simulated(tmp_path):
    (tmp_path / "simulated").mkdir()
    (tmp_path / "simulated/trials.csv").write_text("mine")
    with pytest.raises(InputError, match="already has simulated"):
        api.demo(tmp_path)


def test_surprisal_replaces_only_its_own_table_or_an_empty_file(books, tmp_path):
    (sentences := tmp_path / "in.txt").write_text("the a")
    (out := tmp_path / "out.csv").touch()
    for order in (1, 2):
        api.surprisal(sentences, f"ngram:{order}", out, corpus=books)
    assert set(visible(tmp_path)) == {"in.txt", "out.csv"}
    out.write_text(edited := out.read_text() + "my note")
    with pytest.raises(InputError, match=r"out\.csv exists"):
        api.surprisal(sentences, "ngram:1", out, corpus=books)
    assert out.read_text() == edited


@pytest.mark.parametrize(
    "command",
    [
        "surprisal s.txt --model a --model b --out o.csv",
        "run s.py --books a --books b",
        "erp t.csv --predictor p --out o --column item=a --column item=b",
    ],
)
def test_a_second_value_is_never_dropped(command, tmp_path):
    done = lmfmri(*command.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert "more than once" in done.stderr
