"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from lmfmri.data.study_file import read_study_file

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
