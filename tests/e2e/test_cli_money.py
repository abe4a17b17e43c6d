import csv
import json
import re

import pytest

from tests.support.command import Command
from tests.support.serving import Serve

SIXTY = '{"n1-standard-4": 60, "n1-standard-8": 120, "pd-ssd": 0}'
JOB = {"image": "train:1", "machine": "n1-standard-4"}
UNPRICED = {"image": "train:1", "machine": "a3-ultragpu-8g"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("server"), env={"RUNBELL_PRICES": SIXTY}) as server:
        yield server


@pytest.fixture
def cli(server, tmp_path):
    return Command(server.url, tmp_path)


@pytest.fixture
def offline(tmp_path):
    return Command("", tmp_path)


def test_a_run_shows_its_price_and_then_its_cost_as_does_a_list(cli):
    request = {"name": "ran", "limits": {"run": "1h"}, "retry": {"max_attempts": 1}, "job": JOB}
    printed = cli("run", "-", "--id=priced", stdin=json.dumps(request)).stdout
    assert "$60.00 an hour, at most $60.00 in all" in printed
    assert re.search(r"Cost +(under )?\$[0-9.]+, at \$60.00 an hour", printed)
    assert re.search(r"Cost +unknown", cli("submit", "-", "--name=ran", stdin=json.dumps(UNPRICED)).stdout)
    assert re.search(r"EST. COST\n.* unknown\npriced .*\$", cli("list", "--name=ran").stdout)
    unknown, known = csv.DictReader(cli("list", "--name=ran", "--csv").stdout.splitlines())
    usd = json.loads(cli("status", "priced", "--json").stdout)["cost"]["usd"]
    assert (unknown["estimated_usd"], float(known["estimated_usd"])) == ("", usd)


def test_a_sweep_shows_its_total(cli):
    request = json.dumps({"limits": {"cost": 5}, "job": JOB | {"machine": "n1-standard-${N}"}})
    total = "$180.00 an hour if all run at once, at most $10.00 in all"
    assert total in cli("validate", "-", "--each=N=4,8", stdin=request, RUNBELL_PRICES=SIXTY).stdout
    assert total in cli("submit", "-", "--each=N=4,8", stdin=request).stdout


def test_validate_warns_of_a_cap_on_an_unknown_price(offline):
    request = json.dumps({"limits": {"cost": 5}, "job": UNPRICED})
    shown = json.loads(offline("validate", "-", "--json", stdin=request).stdout)
    assert shown["cost"] == {"per_hour": None, "at_most": None}
    assert "Have RUNBELL_PRICES cover a3-ultragpu-8g" in shown["warnings"][-1]


def test_a_bad_local_price_is_refused_by_name_before_anything_is_sent(cli):
    refused = cli("submit", "-", "--name=unsent", stdin=json.dumps(JOB), code=2, RUNBELL_PRICES='{"L4": 1}')
    assert 'RUNBELL_PRICES: "L4" is not' in refused.stderr
    assert json.loads(cli("list", "--name=unsent", "--json").stdout) == []


def test_validate_knows_a_queue_that_has_only_a_budget(offline):
    assert "queue team" in offline("validate", "-", stdin="{name: team, budget: {usd: 5, per: day}}").stdout
