"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lmfmri import api, cli, encoding, sweep
from lmfmri.data.study_file import read_study_file
from lmfmri.results import Results

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


@pytest.mark.parametrize("index", range(len(examples("python"))))
def test_python_examples(index):
    names = {"__name__": "example"}
    exec(examples("python")[index], names)
    assert {"sweep", "scores"} & set(names)


@pytest.mark.parametrize("index", range(len(examples("yaml"))))
def test_study_examples(index, tmp_path):
    (path := tmp_path / "study.yaml").write_text(examples("yaml")[index])
    entry = read_study_file(path)
    assert entry.runs or entry.words or entry.sentences


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(rb"^#+ (.*)", target.read_bytes(), re.M)
        headings = [heading.decode() for heading in headings if anchor]
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
        ]


def test_the_reference_lists_every_public_name_and_argument():
    page = (ROOT / "docs/api.md").read_text()
    for name, function in inspect.getmembers(api, inspect.isfunction):
        if function.__module__ == api.__name__ and not name.startswith("_"):
            arguments = ", ".join(inspect.signature(function).parameters)
            assert f"`{name}({arguments.replace('settings', '**settings')})`" in page
    assert [name for name in [*sweep.__all__, *encoding.__all__] if f"`{name}`" not in page] == []


def test_the_how_to_commands_run(study, tiny_gpt2, tiny_bert, monkeypatch):
    monkeypatch.chdir(study.parent)
    Path("my-model").symlink_to(tiny_gpt2)
    Path("other-model").symlink_to(tiny_bert)
    Path("sentences.txt").write_text("the cat sat\n")
    for line in re.findall(r"^lmfmri (.*)", (ROOT / "docs/how-to.md").read_text(), re.M):
        done = CliRunner().invoke(cli.app, line)
        assert done.exit_code == 0, (line, done.output, done.exception)
    tables = {file.stem for file in Path("results/mine/tables").iterdir()}
    assert {"contrasts", "seeds", "layers", "partitions"} <= tables
    assert len(Results.open("results/designs")) == 2
