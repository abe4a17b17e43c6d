"""Queues, through the real command and client against a real server."""

import json
import re

import pytest
import requests

import runbell
from runbell.local.embedded import Embedded
from tests.support.command import Command, read_until
from tests.support.scripted_server import Reply, ScriptedServer, job

JOB = {"image": "train:1", "accelerator": "V100:2", "env": {"EMULATOR_SECONDS": "600"}}


@pytest.fixture
def server(tmp_path):
    with Embedded(tmp_path / "server", tick=0.1) as server:
        yield server


@pytest.fixture
def client(server):
    return runbell.Client(server.url)


@pytest.fixture
def cli(server, tmp_path):
    return Command(server.url, tmp_path)


def test_a_queue_is_paused_resumed_and_deleted(cli, client):
    client.apply_queue({"name": "${NAME}", "match": {}}, variables={"NAME": "all"})
    assert cli("queue", "pause", "all").stdout.startswith("all paused")
    assert client.submit({"id": "one", "job": JOB})["hold"]["reason"] == "paused"
    assert json.loads(cli("queue", "resume", "all", "--json").stdout)["used"]["jobs"] == 1
    assert cli("queue", "delete", "all").stdout == "Deleted queue all.\n"
    assert client.list_queues() == []
    with pytest.raises(runbell.NotFound, match="runbell queue list"):
        client.get_queue("all")


def test_a_bad_file_is_refused_by_its_own_line_before_anything_is_sent(tmp_path):
    (tmp_path / "bad.yaml").write_text("name: gpus\nmatch: {}\ncapacty: {jobs: 2}\n")
    with ScriptedServer() as server:
        refusal = Command(server.url, tmp_path)("queue", "apply", "bad.yaml", code=2).stderr
        assert re.search(r"bad.yaml:3: .*Did you mean capacity\?", refusal)
        with pytest.raises(runbell.InvalidRequest, match=r"bad\.yaml:3"):
            runbell.Client(server.url).apply_queue(tmp_path / "bad.yaml")
        assert not server.seen


def test_a_held_job_is_shown_with_where_it_stands_as_that_changes(cli, client, server):
    client.apply_queue({"name": "gpus", "match": {}, "capacity": {"accelerators": 4}})
    mine = {"owner": "you@acme.example", "params": {"lr": 0.1}, "priority": -1}
    for id in ("one", "two", "three"):
        client.submit({"id": id, "job": JOB | {"replicas": 2}} | (mine if id == "three" else {}))
    status = re.sub(" +", " ", cli("status", "three").stdout)
    expected = ("2nd in gpus; 4 of 4 GPUs in use", "Owner you@acme.example", "Queue gpus", "Priority -1")
    for line in (*expected, "Params lr=0.1", "(2 replicas, 4 accelerators in all)"):
        assert line in status
    for page in ("/", "/jobs/three"):
        assert 'class="state held"' in requests.get(server.url + page, timeout=30).text
    with cli.start("wait", "three") as waiting:
        read_until(waiting.stdout, "2nd in gpus")
        client.cancel("two")
        read_until(waiting.stdout, "1st in gpus")


def test_status_says_who_submitted_a_job_and_who_cancelled_it(tmp_path):
    history = [{"state": "cancelling", "note": "wrong data", "by": "lead@acme.example"}]
    shown = job("cancelling", submitted_by="you@acme.example", history=history)
    with ScriptedServer() as server:
        server.on(f"GET /v1/jobs/{shown['id']}", Reply(200, shown))
        status = re.sub(" +", " ", Command(server.url, tmp_path)("status", shown["id"]).stdout)
    assert "Submitted by you@acme.example" in status
    assert "cancelling wrong data, by lead@acme.example" in status
