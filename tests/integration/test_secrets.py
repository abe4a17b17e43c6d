import json

import pytest

from runbell.emulator import Outcome
from tests.support.rig import JOB

SECRETS = ("zq81-flag", "zq81-url", "zq81-plural", "zq81-printed")
ARGS = ["--api_key", "zq81-flag", "--db=postgres://me:zq81-url@db/x", "--max-new-tokens", "2048"]
ENV = {"API_TOKENS": "zq81-plural", "METRIC_KEY": "val_loss"}
ERROR = "ValueError: zq81-flag zq81-url zq81-plural Bearer zq81-printed val_loss 2048"


@pytest.mark.parametrize("watched", [False, True])
def test_no_secret_leaves_by_any_way_out(rig, watched, caplog, capsys):
    logs = ["Traceback (most recent call last):", '  File "t.py", line 1', ERROR]
    rig.emulator.script(Outcome("failed", running=100, logs=logs))
    if watched:
        container = {
            "imageUri": "a/b",
            "args": ARGS,
            "env": [{"name": k, "value": v} for k, v in ENV.items()],
        }
        pool = {
            "machineSpec": {"machineType": "n1-standard-8"},
            "replicaCount": 1,
            "containerSpec": container,
        }
        rig.emulator.add(
            "acme-ml", "us-central1", {"displayName": "x", "jobSpec": {"workerPoolSpecs": [pool]}}
        )
        [job_id] = rig.http.put("/v1/watches/all", json={}).json["jobs"]
    else:
        job_id = rig.submit(job=JOB | {"args": ARGS, "env": ENV})["id"]
    rig.tick(3)
    masked = "ValueError: *** *** *** Bearer *** val_loss 2048"
    pages = [f"/v1/jobs/{job_id}", f"/v1/jobs/{job_id}/logs", "/v1/jobs", f"/jobs/{job_id}"]
    shown = [json.dumps(rig.events()), *(rig.http.get(page).text for page in pages)]
    assert all(masked in text for text in shown)
    everything = " ".join([*shown, caplog.text, *capsys.readouterr()])
    assert [secret for secret in SECRETS if secret in everything] == []


def test_params_do_not_show_a_secret(rig):
    params = {"HF_TOKEN": "zq81-named", "DB": "mysql://me:zq81-url@db", "A": "zq81-env", "B": "zq81-later"}
    later = {"job": JOB | {"args": ["--password", "zq81-later"]}}
    job = rig.submit(job=JOB | {"env": {"API_KEY": "zq81-env"}}, params=params | {"LR": "0.10"}, then=later)
    assert job["params"] == dict.fromkeys(params, "***") | {"DB": "mysql://me:***@db", "LR": "0.10"}
    assert "zq81" not in json.dumps(rig.events())
