"""The real command against bad input, odd replies and odd terminals."""

import contextlib
import json
import os
import pty
import signal
import socket
import threading

import pytest

from tests.support.command import Command
from tests.support.scripted_server import HANG_UP, ScriptedServer, busy, job, log_page

ODD = "[bold]x[/nope] :smile: \x1b[31mred\x1b[0m \x1b]0;title\x07 \x9b2J"
SHOWN = r"[bold]x[/nope] :smile: red \x1b]0;title\x07 \x9b2J"


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def cli(server, tmp_path):
    return Command(server.url, tmp_path)


def on_terminal(cli, *args):
    ours, theirs = pty.openpty()
    shown = b""
    with cli.start(*args, stdout=theirs, TERM="xterm", COLUMNS="80") as process:
        os.close(theirs)
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
        assert process.wait(30) == 0
    return shown


def test_help_loads_nothing_heavy(cli):
    done = cli("--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"requests", "pydantic", "flask", "yaml", "grpc", "proto"}


def test_validate_needs_no_server_and_flags_complete_a_file(cli, server):
    (cli.folder / "part.yaml").write_text("workerPoolSpecs:\n  replicaCount: 1\n")
    flags = ["--image", "train:1", "--machine", "n1-standard-8", "--json", "--", "--lr", "0.10", "--json"]
    checked = json.loads(cli("validate", "part.yaml", *flags).stdout)
    assert set(checked) == {"kind", "body", "cost", "warnings"}
    container = checked["body"]["jobSpec"]["workerPoolSpecs"][0]["containerSpec"]
    assert (container["imageUri"], container["args"]) == ("train:1", ["--lr", "0.10", "--json"])
    assert server.seen == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["submit", "typo.yaml"], "typo.yaml:3:"),
        (["submit", "missing.yaml"], "missing.yaml: No such file"),
        (["run", "."], "this is a folder"),
        (["validate"], "<stdin>"),
        (["submit", "typo.yaml", "--var", "TAG"], "NAME=VALUE"),
        (["wait", "j", "--timeout", "soon"], "--timeout"),
        (["list", "--name", "\udcff"], "not text"),
        (["update", "j"], "Nothing to change"),
        (["update", "j", "--limit", "walk=1h"], "queue, run, silence, idle, cost"),
        (["update", "j", "--patience", "few"], "a whole number"),
        (["update", "j", "--target", "nan"], "finite"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_sent(cli, server, args, message):
    (cli.folder / "typo.yaml").write_text("# a comment\nimage: train:1\nmachin: n1-standard-4\n")
    done = cli(*args, code=2)
    assert message in done.stderr
    assert (done.stdout, server.seen) == ("", [])


def test_an_absent_server_exits_5_and_says_how_to_start_one(cli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = cli("list", code=5, RUNBELL_URL=f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert "runbell serve" in done.stderr


@pytest.mark.parametrize("args", [["status", "j"], ["list"], ["logs", "j"], ["wait", "j"]])
def test_a_jobs_text_is_neither_markup_nor_control_codes(cli, server, args):
    odd = job("succeeded", name=ODD, message=ODD, log_tail=[ODD], history=[{"state": "queued", "note": ODD}])
    server.on("GET /v1/jobs/j", odd)
    server.on("GET /v1/jobs", {"jobs": [odd]})
    server.on("GET /v1/jobs/j/logs", log_page(ODD))
    printed = cli(*args).stdout
    assert SHOWN in printed
    assert not set(printed) & set("\x1b\x07\x9b")


def test_logs_show_a_redrawn_bar_once_and_survive_any_encoding(cli, server):
    server.on("GET /v1/jobs/j/logs", log_page("10%\r50%\r100%\r\n", "größe \ud83d"))
    assert cli("logs", "j", PYTHONIOENCODING="ascii").stdout == "100%\ngr\\xf6\\xdfe \\ud83d\n"


def test_states_and_fields_from_a_later_release_are_tolerated(cli, server):
    ended = job("evaporated", ended_at="2026-12-25T02:00:00Z", mood={"new": 1})
    server.on("GET /v1/jobs/j", job("warming"), ended)
    printed = cli("wait", "j", code=1).stdout
    assert "warming" in printed
    assert "j evaporated" in printed


@pytest.mark.parametrize("args", [["list"], ["list", "--json"], ["logs", "j"], ["wait", "j"]])
def test_a_closed_pipe_ends_quietly_and_not_as_a_failed_job(cli, server, args):
    server.on("GET /v1/jobs", {"jobs": [job()]})
    server.on("GET /v1/jobs/j", job())
    server.on("GET /v1/jobs/j/logs", log_page("a"))
    reader, writer = os.pipe()
    os.close(reader)
    with cli.start(*args, stdout=writer) as process:
        os.close(writer)
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 141)


def test_a_terminal_gets_a_live_line_and_its_cursor_back(cli, server):
    server.on("GET /v1/jobs/j", job(location="us-east4"), job("succeeded"))
    shown = on_terminal(cli, "wait", "j")
    assert b"in us-east4" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_a_narrow_terminal_keeps_each_job_on_one_line_with_its_whole_id(cli, server):
    server.on("GET /v1/jobs", {"jobs": [job("failed", id="i" * 51, name="n" * 40, cause="stockout")]})
    _heading, row = on_terminal(cli, "list").decode().splitlines()
    assert "i" * 51 in row
    assert "failed (stockout)" in row


def test_run_outlasts_a_busy_server_and_unreadable_logs(cli, server):
    server.on("POST /v1/jobs", job())
    server.on("GET /v1/jobs/j", busy(429), HANG_UP, job("stopped", cause="plateau"))
    server.on("GET /v1/jobs/j/logs", busy(), log_page("late"))
    printed = cli("run", "--image", "train:1").stdout
    assert "late\nj stopped (plateau)" in printed


def test_a_signal_during_the_submit_still_cancels_and_a_success_can_win(cli, server):
    arrived, signalled = threading.Event(), threading.Event()

    def slow_submit(_):
        arrived.set()
        signalled.wait(30)
        return job()

    server.on("POST /v1/jobs", slow_submit)
    server.on("POST /v1/jobs/j/cancel", job("succeeded"))
    server.on("GET /v1/jobs/j/logs", log_page())
    with cli.start("run", "--image", "train:1") as process:
        assert arrived.wait(30)
        process.send_signal(signal.SIGTERM)
        signalled.set()
        assert process.wait(30) == 0
    assert len(server.calls("POST /v1/jobs/j/cancel")) == 1


@pytest.mark.parametrize(
    ("flags", "patch"),
    [
        ("--metric loss --patience 3 --target none", {"metric": "loss", "patience": 3, "target": None}),
        ("--metric none", None),
    ],
)
def test_early_stopping_flags_become_a_merge_patch(cli, server, flags, patch):
    server.on("PATCH /v1/jobs/j", job())
    cli("update", "j", *flags.split())
    assert json.loads(server.seen[0].body) == {"early_stopping": patch}


def test_list_says_when_it_left_jobs_out(cli, server):
    server.on("GET /v1/jobs", {"jobs": [job(id="a"), job(id="b")]})
    done = cli("list", "--limit", "1", "--json")
    assert [found["id"] for found in json.loads(done.stdout)] == ["a"]
    assert "--limit 0" in done.stderr
