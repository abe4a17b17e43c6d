"""What the manual shows must work."""

import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import typer

from runbell import cli, formats
from runbell.client.submission import is_queue
from runbell.core.job.request import FAILURE_CAUSES
from runbell.settings import Settings
from scripts.state_diagram import diagram
from tests.support.command import Command
from tests.support.pages import PAGES, ROOT, blocks
from tests.support.serving import Serve


def commands(program):
    lines = [(page, line) for page, text in blocks("sh") for line in text.replace("\\\n", " ").splitlines()]
    found = [(page, re.search(rf"(?:^|\| |: ){program} (.*?)(?: > \S+)?$", line)) for page, line in lines]
    return [(page, shlex.split(match[1].rstrip(" &"), comments=True)) for page, match in found if match]


def short(value):
    return value[:40] if isinstance(value, str) else " ".join(value)[:40]


def test_the_pages_were_found():
    assert min(len(blocks("yaml")), len(commands("runbell")), len(PAGES)) > 10


@pytest.mark.parametrize(("page", "text"), blocks("yaml"), ids=short)
def test_each_request_schedule_and_queue_is_valid(page, text):
    document = formats.load(text.encode(), page)
    context = formats.Context(unique="1", time=datetime.now(UTC), packs_folders=True)
    if {"cron", "on_upload"} & set(document.to_value()):
        assert formats.read_schedule(document, context).request.variants
    elif is_queue(document):
        assert formats.read_queue(document, context).name
    else:
        # A page's own variables are those that its commands give.
        given = dict(re.findall(r"--(?:var|each) (\w+)=([^\s,]+)", PAGES[page]))
        assert formats.read_request(formats.substitute(document, given), context).variants


@pytest.mark.parametrize(("page", "words"), commands("runbell"), ids=short)
def test_each_command_parses(page, words):
    command = typer.main.get_command(cli._app())
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    assert command.make_context(page, words).command is command


def test_each_make_target_exists():
    named = {target for text in PAGES.values() for target in re.findall(r"(?m)(?:`|^)make ([a-z-]+)", text)}
    assert named <= set(re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split())


def test_the_readmes_first_job_runs(tmp_path):
    [words] = [words for page, words in commands("runbell") if page == "README.md" and words[0] == "run"]
    with Serve(tmp_path) as server:
        assert "hello" in Command(server.url, tmp_path)(*words).stdout


def test_the_test_in_the_testing_page_passes(tmp_path):
    [text] = [text for page, text in blocks("python") if page == "docs/guides/testing.md"]
    (tmp_path / "test_it.py").write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", PAGES[page])
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_state_diagram_is_the_lifecycles_own_table():
    assert blocks("mermaid") == [("docs/architecture.md", diagram() + "\n")]


def test_the_reference_is_complete(rig):
    assert [
        name
        for name in Settings.model_fields
        if f"`RUNBELL_{name.upper()}`" not in PAGES["docs/reference/settings.md"]
    ] == []
    assert [
        cause for cause in FAILURE_CAUSES if f"`{cause}`" not in PAGES["docs/reference/failures.md"]
    ] == []
    assert [field for field in rig.submit() if f"`{field}`" not in PAGES["docs/reference/api.md"]] == []
    assert [
        name
        for name in typer.main.get_command(cli._app()).commands
        if f"| `{name}" not in PAGES["docs/reference/cli.md"]
    ] == []
