"""The manual's examples run, its study fragments are valid and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

import cohortveil

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    having = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", having, ids=lambda page: page.name)


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pages_with("toml")
def test_study_fragments_are_valid(page):
    for block in blocks(page, "toml"):
        cohortveil.load_study({"columns": {"sex": {"role": "quasi"}}} | tomllib.loads(block))


def test_links_lead_to_files():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
