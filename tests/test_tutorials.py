"""Both tutorials, followed as written on the real Alice data, up to the cluster."""

import re
import shlex
from pathlib import Path

import pytest
from builders import lmfmri
from file_server import serve_alice

from lmfmri.data.simulate import simulate_corpus
from lmfmri.results import Results

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("lmfmri ")]


def numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"-?\d[\d,]*\.?\d*", text)]


def follow(*arguments):
    done = lmfmri(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def with_alice(real_data, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    serve_alice(server, real_data)
    follow(*commands("docs/tutorial.md")[0], "--mirror", server.url)


def test_the_first_gives_the_numbers_that_it_and_the_readme_show(capsys):
    page = "docs/tutorial.md"
    assert [Path("data/alice/study.yaml").read_text()] == blocks(page, "yaml")
    _, score = commands(page)
    assert score in commands("README.md")
    printed = {line.split()[0]: line for line in follow(*score).splitlines() if line.strip()}
    table, answer = blocks(page, "text")
    for row in [*table.splitlines()[1:], *blocks("README.md", "text")[0].splitlines()[1:]]:
        shown = numbers(row)
        found = numbers(printed[row.split()[0]])[: len(shown)]
        assert found == pytest.approx(shown, rel=0.03, abs=0.002)
    exec(blocks(page, "py")[0], {})
    assert numbers(capsys.readouterr().out) == pytest.approx(numbers(answer), abs=0.011)


def test_the_second_trains_and_scores_its_sweep():
    """A small simulated corpus takes the place of the books."""
    page = "docs/tutorial-sweep.md"
    simulate_corpus(Path("data/gutenberg"), n_documents=20, n_sentences=300)
    Path("sweeps").mkdir()
    Path("sweeps/mine.py").write_text(blocks(page, "python")[0])
    _, dry_run, run, ui = commands(page)
    assert "GPU-hours" in follow(*dry_run)
    follow(*run)
    results = Results.open(ui[1])
    assert len(results) == 5
    assert all(len(results[name].curves["brain_score"]) == 3 for name in ("lstm", "gpt2"))
