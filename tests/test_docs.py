"""The manual's Python examples, each page from top to bottom, and the docstrings' examples."""

import doctest
import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import scalable_pot
from scalable_pot._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    unlabeled = rng.normal(size=(600, 3)) + 4 * (rng.random((600, 1)) < 0.7)
    names = {"__name__": "__main__", "unlabeled": unlabeled, "positives": rng.normal(size=(80, 3))}
    if page.name == "result-store.md":
        scalable_pot.solve_pu(unlabeled, names["positives"], 0.3, out="run.zarr")
    for code in examples(page, "python"):
        exec(compile(code, page.name, "exec"), names)


def test_shell_examples_use_flags_that_exist():
    lines = [code.replace("\\\n", " ") for page in PAGES for code in examples(page, "sh")]
    calls = re.findall(r"^scalable-pot (.*)", "\n".join(lines), re.MULTILINE)
    assert calls
    for name, *arguments in (shlex.split(call, comments=True) for call in calls):
        known = {flag for option in main.commands[name].params for flag in option.opts}
        assert {word for word in arguments if word.startswith("--")} <= known


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("name", [name for name in scalable_pot.__all__ if name != "__version__"])
def test_public_names_are_documented_and_their_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(getattr(scalable_pot, name))
    names = {"np": np, **{each: getattr(scalable_pot, each) for each in scalable_pot.__all__}}
    assert text
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
