"""The real command against a real server."""

import json
import signal

import pytest

import runbell
from runbell.local.embedded import Embedded
from tests.support.command import Command, read_until

ENDLESS = {"image": "train:1", "env": {"EMULATOR_OUTCOME": "never"}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("server"), tick=0.1) as server:
        yield server.url


@pytest.fixture
def client(url):
    return runbell.Client(url)


@pytest.fixture
def cli(url, tmp_path):
    (tmp_path / "endless.json").write_text(json.dumps(ENDLESS))
    return Command(url, tmp_path)


def test_submit_says_how_to_follow_and_cancel_and_those_commands_work(cli):
    printed = cli("submit", "endless.json", "--id", "first").stdout
    for hint in ("https://console.cloud.google.com/", "runbell wait first", "runbell cancel first"):
        assert hint in printed
    assert cli("list", "--name", "endless").stdout.splitlines()[1].split()[:2] == ["first", "endless"]
    cli("delete", "first", code=2)
    cli("cancel", "first")
    assert json.loads(cli("wait", "first", "--json", code=3).stdout)["cause"] == "requested"
    assert json.loads(cli("rerun", "first", "--id", "second", "--json").stdout)["id"] == "second"
    cli("delete", "first")
    assert "first" in cli("status", "first", code=2).stderr


def test_run_shows_the_logs_and_the_cause_and_exits_1_for_a_crash(cli):
    program = "print('starting'); raise KeyError('label')"
    printed = cli("run", "--image", "local", "--id", "crash", "--", "python", "-c", program, code=1).stdout
    assert printed.splitlines().count("starting") == 1
    assert "crash failed (user_code)" in printed
    assert "\x1b" not in printed
    assert "| KeyError: 'label'" in cli("status", "crash").stdout
    assert "starting" in [
        json.loads(line)["text"] for line in cli("logs", "crash", "--json").stdout.splitlines()
    ]


def test_run_takes_standard_input_and_keeps_json_apart_from_logs(cli):
    done = cli("run", "--json", "--var", "WORD=hi", stdin="image: local\ncommand: [echo, '${WORD}']\n")
    assert json.loads(done.stdout)["state"] == "succeeded"
    assert "hi" in done.stderr.splitlines()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_makes_run_cancel_its_job(cli, client, number):
    with cli.start("run", "endless.json", "--id", f"signal-{number}") as process:
        read_until(process.stdout, "running")
        process.send_signal(number)
        assert process.wait(30) == 3
    assert client.get(f"signal-{number}")["state"] == "cancelled"


def test_a_timeout_makes_run_cancel_its_job(cli):
    assert (
        json.loads(cli("run", "endless.json", "--timeout", "1s", "--json", code=4).stdout)["state"]
        == "cancelled"
    )


def test_wait_only_lets_go(cli, client):
    client.submit({"id": "kept", "job": ENDLESS})
    assert "runbell wait kept" in cli("wait", "kept", "--timeout", "1s", code=4).stderr
    with cli.start("wait", "kept") as process:
        read_until(process.stdout, "running")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert client.get("kept")["state"] == "running"


def test_update_changes_only_what_is_named(cli, client):
    client.submit({"id": "live", "job": ENDLESS, "limits": {"queue": "2h", "silence": "1h"}})
    cli(
        "update",
        "live",
        "--limit",
        "run=1h30m",
        "--limit",
        "queue=none",
        "--warn",
        "run=600",
        "--notify",
        "none",
    )
    job = client.get("live")
    assert {clock: value for clock, value in job["limits"].items() if value} == {"run": 5400, "silence": 3600}
    assert (job["warn"]["run"], job["notify"]) == (600, [])


def test_submit_leaves_it_to_the_server_to_supply_an_output_directory(cli):
    request = json.dumps({"job": ENDLESS, "early_stopping": {"metric": "loss", "patience": 3}})
    assert "RUNBELL_STAGING_BUCKET" in cli("validate", stdin=request, code=2).stderr
    assert json.loads(cli("submit", "--json", stdin=request).stdout)["output"].startswith("gs://")


def test_a_second_request_under_one_id_is_a_conflict(cli, client):
    client.submit({"id": "taken", "job": ENDLESS})
    assert "taken" in cli("submit", "--image", "other:1", "--id", "taken", code=2).stderr


def test_submit_shows_the_servers_own_warnings_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNBELL_STAGING_BUCKET", "acme-ml")
    retry = {"max_attempts": 2, "fallbacks": [{"location": "us-east4"}, {"location": "us-west1"}]}
    (tmp_path / "moves.json").write_text(json.dumps({"job": ENDLESS, "retry": retry}))
    with Embedded(tmp_path / "server") as server:
        monkeypatch.delenv("RUNBELL_STAGING_BUCKET")
        done = Command(server.url, tmp_path)("submit", "moves.json", "--json")
    assert (done.stderr.count("leaves a fallback unused"), done.stderr.count("fallbacks[0]")) == (1, 1)
    assert "warnings" not in json.loads(done.stdout)
