"""The docs' links, commands and examples, checked with no cluster. test_tutorial.py runs the tutorial."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt

from podconform.cli import _parser
from podconform.target.file import load_target
from podconform.target.validation import schema_text
from podconform_fixtures.faults.cases import TARGETS, load_cases

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PUBLIC = ROOT / "docs/public-webhooks.md"
CHANGELOG = ROOT / "CHANGELOG.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", CHANGELOG, *sorted((ROOT / "docs").glob("*.md"))]
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in PAGES}
SCHEMA = json.loads(schema_text())
SOURCES = [file for folder in ("e2e", "fixtures", "webhook", "benchmarks") for file in (ROOT / folder).rglob("*.py")]


def anchors(page):
    """As GitHub makes them."""
    tokens = TOKENS[page]
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = [child for token in TOKENS[page] for child in token.children or []]
    found = [child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")]
    return [link for link in found if "://" not in link]


def resolves(link, folder, page=None):
    name, _, anchor = link.partition("#")
    file = (folder / name).resolve() if name else page
    return file.exists() and (not anchor or anchor in anchors(file))


def blocks(page, language):
    return [token.content for token in TOKENS[page] if token.type == "fence" and token.info == language]


def commands(page, program):
    """The arguments of each call, up to a redirection or a comment."""
    fences = [token.content for token in TOKENS[page] if token.type == "fence" and token.info != "text"]
    lines = re.findall(rf"(?m)^\s*(?:\$ )?(?:\S*/)?{program} ([^>|&\n]*)", "".join(fences).replace("\\\n", " "))
    return [shlex.split(line, comments=True) for line in lines]


def examples(wanted):
    found = [(page, text) for page in PAGES for text in blocks(page, "yaml") if wanted(yaml.safe_load(text))]
    assert found
    return [pytest.param(text, id=f"{page.stem}-{text.partition(':')[0]}") for page, text in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(link, page.parent, page)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {ROOT / link.partition("#")[0] for link in links(README)} == {README}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_short(page):
    assert len(page.read_text().split()) <= 2500, "split it by task"


def test_the_page_of_commands_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "tools/commands_page.py"], text=True)

    assert generated == (ROOT / "docs/commands.md").read_text(), "run `make docs`"


def test_the_pages_that_the_code_names_exist():
    named = {link for file in SOURCES for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())}

    assert named
    assert [link for link in named if not resolves(link, ROOT)] == []


@pytest.mark.parametrize("arguments", [words for page in PAGES for words in commands(page, "podconform")], ids=" ".join)
def test_a_command_parses(arguments):
    assert _parser().parse_args(arguments).command == arguments[0]


def test_make_has_each_target():
    named = {word for page in PAGES for words in commands(page, "make") for word in words if "=" not in word}

    assert "test" in named
    assert named <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))


def test_the_readmes_gate_accepts_its_run_on_any_provider():
    parsed = {words[0]: _parser().parse_args(words) for words in commands(README, "podconform")}
    run, gate = parsed["run"], parsed["gate"]

    assert (gate.paths, gate.require, gate.allow_embedded) == ([Path(run.out)], run.k8s, True)


@pytest.fixture
def project(tmp_path):
    """The tutorial's folder, with the other files that the examples name."""
    shutil.copytree(TARGETS / "sidecar-injector", tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "chart", tmp_path / "charts/base")
    files = "config/default/kustomization.yaml", "crds/service-monitor.yaml", "build/Dockerfile"
    for name in (*files, "bin/manager", "bin/server"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "pod.yaml", tmp_path / name)
    return tmp_path


def is_target(data):
    return data.keys() & SCHEMA["properties"].keys()


@pytest.mark.parametrize("text", examples(is_target))
def test_a_target_file_loads(project, text):
    """A fragment is taken as a change to the tutorial's target."""
    whole = text if "name" in yaml.safe_load(text) else f"name: example\nextends: target.yaml\n{text}"
    (project / "example.yaml").write_text(whole)

    assert load_target(project / "example.yaml").name == yaml.safe_load(whole)["name"]


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*/target.yaml")), ids=lambda file: file.parent.name)
def test_a_public_webhooks_target_file_fits_the_schema_and_is_linked(file):
    jsonschema.validate(yaml.safe_load(file.read_text().replace("REGISTRY", "registry.example")), SCHEMA)
    assert f"../{file.relative_to(ROOT)}" in links(PUBLIC)


@pytest.mark.parametrize("text", examples(lambda data: any("summary" in str(entry) for entry in data.values())))
def test_a_fault_loads(tmp_path, text):
    (tmp_path / "group.yaml").write_text(text)

    assert [case.name for case in load_cases(tmp_path)] == list(yaml.safe_load(text))


def test_a_broken_target_whose_fault_is_not_in_its_image_names_the_provider():
    rows = re.findall(r"(?m)^\| `(\S+\.yaml)` (.*)", (ROOT / "docs/your-webhook.md").read_text())
    local = {name for name, _ in rows if "programs:" in (TARGETS / name).read_text()}

    assert rows
    assert local == {name for name, row in rows if "`--provider embedded`" in row}


def test_troubleshooting_quotes_real_messages():
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    code = "".join(file.read_text() for file in SOURCES)

    assert quoted
    assert [message for message in quoted if message not in code] == []
