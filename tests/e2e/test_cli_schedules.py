"""Schedules and watches, through the real command and client against a real server."""

import json
import re

import pytest

import runbell
from runbell.local.common import PROJECT
from runbell.local.embedded import Embedded
from tests.support.command import Command
from tests.support.outsiders import start_elsewhere
from tests.support.scripted_server import HANG_UP, Reply, ScriptedServer, job
from tests.support.serving import until

NIGHTLY = """\
name: nightly
cron: "30 2 * * *"
timezone: Asia/Kolkata
expect_success_every: 26h
request:
  job:
    image: train:${TAG}
    env: {EMULATOR_SECONDS: "0.1"}
"""


@pytest.fixture
def server(tmp_path):
    with Embedded(tmp_path / "server", tick=0.1) as server:
        yield server


@pytest.fixture
def client(server):
    return runbell.Client(server.url)


@pytest.fixture
def cli(server, tmp_path):
    (tmp_path / "nightly.yaml").write_text(NIGHTLY)
    return Command(server.url, tmp_path)


def test_a_schedule_is_applied_triggered_paused_resumed_and_deleted(cli, client, server):
    applied = cli("schedule", "apply", "nightly.yaml", "--var", "TAG=7")
    assert len(set(re.findall(r"\d{4}-\d\d-\d\d 02:30 \+0530", applied.stdout))) == 5
    assert "tick" not in applied.stderr

    started = json.loads(cli("schedule", "trigger", "nightly", "--json").stdout)
    assert client.wait(started["id"], timeout=60)["schedule"] == "nightly"
    assert "train:7" in json.dumps(server.emulator.jobs())
    until(lambda: client.get_schedule("nightly")["last_success_at"])
    shown = cli("schedule", "show", "nightly").stdout
    assert f"{started['id']} succeeded" in shown
    assert "Last success" in shown

    assert "Next runs" not in cli("schedule", "pause", "nightly").stdout
    assert cli("schedule", "list").stdout.splitlines()[1].split()[:2] == ["nightly", "paused"]
    assert len(json.loads(cli("schedule", "resume", "nightly", "--json").stdout)["next_runs"]) == 5
    cli("schedule", "delete", "nightly")
    assert "nightly" in cli("schedule", "delete", "nightly", code=2).stderr
    assert client.list_schedules() == []


def test_validate_checks_a_schedule_and_shows_its_job(cli, client):
    checked = json.loads(cli("validate", "nightly.yaml", "--var", "TAG=7", "--json").stdout)
    assert set(checked) == {"kind", "body", "cost", "warnings"}
    assert checked["body"]["jobSpec"]["workerPoolSpecs"][0]["containerSpec"]["imageUri"] == "train:7"
    assert "schedule nightly" in cli("validate", "--var", "TAG=7", stdin=NIGHTLY).stdout
    assert client.list_schedules() == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("schedule apply bad.yaml --var TAG=7", "bad.yaml:2:"),
        ("validate bad.yaml --var TAG=7", "bad.yaml:2:"),
        ("submit nightly.yaml", "runbell schedule apply"),
        ("validate nightly.yaml --machine n1-standard-4", "only --var"),
        ("schedule show ../jobs", "is not a name"),
        ("watch add --name Growth", "is not a name"),
        ("watch add --warn walk=1h", "queue, run, silence, idle, cost"),
        ("watch add --notify nobody", "nobody"),
        ("watch add growth", "projects/"),
        ("watch delete absent", "absent"),
    ],
)
def test_bad_input_is_explained_and_saves_nothing(cli, client, command, message):
    (cli.folder / "bad.yaml").write_text(NIGHTLY.replace("30 2", "30 25"))
    assert message in cli(*command.split(), code=2).stderr
    assert (client.list_schedules(), client.list_watches(), list(client.list())) == ([], [], [])


def test_the_client_applies_a_dict_in_place_of_the_schedule_of_that_name(client):
    schedule = {"name": "weekly", "cron": "0 3 * * 1", "request": {"job": {"image": "train:1"}}}
    client.apply_schedule(schedule)
    client.apply_schedule({**schedule, "cron": "${WHEN}"}, variables={"WHEN": "0 4 * * 1"})
    with pytest.raises(runbell.InvalidRequest, match="timezone"):
        client.apply_schedule({**schedule, "timezone": "Mars/Olympus"})
    assert [(each["name"], each["cron"]) for each in client.list_schedules()] == [("weekly", "0 4 * * 1")]


def test_the_longest_name_that_the_server_takes_works_in_the_client(client):
    name = "n" * 63
    client.apply_schedule({"name": name, "cron": "0 3 * * 1", "request": {"job": {"image": "train:1"}}})
    assert client.trigger_schedule(name)["schedule"] == name


def test_a_lost_reply_neither_doubles_a_trigger_nor_fails_a_delete():
    with ScriptedServer() as server:
        server.on("POST /v1/schedules/s/trigger", HANG_UP, job())
        server.on("DELETE /v1/schedules/s", HANG_UP, Reply(404, {"detail": "There is no such schedule."}))
        client = runbell.Client(server.url)
        client.trigger_schedule("s")
        client.trigger_schedule("s")
        client.delete_schedule("s")
    lost, repeated, second = (call.body for call in server.calls("POST /v1/schedules/s/trigger"))
    assert lost == repeated != second


def test_one_command_watches_the_jobs_with_a_label(cli, client, server):
    ours = start_elsewhere(server.emulator, PROJECT, team="growth")
    start_elsewhere(server.emulator, PROJECT, team="search")
    added = cli("watch", "add", "--label", "team=growth", "--warn", "run=4h").stdout
    [found] = json.loads(cli("list", "--json").stdout)
    assert (found["remote_name"], found["watched"], found["warn"]["run"]) == (ours, True, 4 * 3600)
    assert found["id"] in added
    assert re.search(r"team=growth +default +run=4h", cli("watch", "list").stdout)
    cli(*re.search(r"runbell (watch delete \S+)", added)[1].split())
    assert client.list_watches() == []
    server.emulator.set_state(ours, "JOB_STATE_SUCCEEDED")
    assert client.wait(found["id"], timeout=60)["state"] == "succeeded"


def test_one_job_is_watched_by_its_resource_name(cli, client, server):
    start_elsewhere(server.emulator, PROJECT)
    wanted = start_elsewhere(server.emulator, PROJECT)
    [job_id] = json.loads(cli("watch", "add", wanted, "--json").stdout)["jobs"]
    assert [(each["id"], each["remote_name"]) for each in client.list()] == [(job_id, wanted)]


def test_a_watch_is_named_by_what_it_matches(cli, client):
    assert cli("watch", "add").stdout.startswith("all is watching")
    first = client.add_watch(labels={"team": "a-b", "tier": "gpu"})["name"]
    assert client.add_watch(labels={"tier": "gpu", "team": "a-b"}, warn={"run": "1h"})["name"] == first
    client.add_watch(labels={"team": "a_b", "tier": "gpu"})
    client.add_watch(labels={"k" * 63: "v" * 63}, location="europe-west4", kinds=["custom"])
    assert len(client.list_watches()) == 4
