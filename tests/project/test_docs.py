import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from streampca_cli.main import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_every_command_and_option_is_documented():
    text = "\n".join(page.read_text() for page in PAGES)
    for name in cli.list_commands(None):
        assert f"`streampca {name} " in (ROOT / "docs/commands.md").read_text()
        for parameter in cli.get_command(None, name).params:
            flags = [flag for flag in parameter.opts if flag.startswith("-")]
            assert not flags or any(re.search(rf"[ `\[]{flag}\b", text) for flag in flags), flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"]({path})" not in readme] == []


@pytest.mark.parametrize("name", ["python.md", "estimator.md", "embeddings.md"])
def test_the_code_in_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("name", ["demo", "eigenfaces", "find_mouth"])
def test_an_example_leaves_pictures(name, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / f"{name}.py", tmp_path], check=True)
    pictures = list(tmp_path.rglob("*.png"))
    assert pictures
    assert any(len(Image.open(picture).convert("L").getcolors()) > 50 for picture in pictures)
