"""Jobs for the dashboard to show, and a real Chromium to show them in."""

import io
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from runbell.emulator import Outcome
from runbell.handlers.records import job_records
from tests.support.records import NOW, record
from tests.support.rig import JOB

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def start(rig, job_id="one", outcome=None, job=None, **request):
    rig.emulator.script(outcome or Outcome("never"))
    rig.submit(job_id, JOB | {"output": f"gs://out/{job_id}"} | (job or {}), **request)


def store_jobs(rig, numbers, **changes):
    for number in numbers:
        job = record(id=f"job-{number}", created_at=NOW + number, **changes)
        rig.store.put("jobs", job.id, job_records.job_row(rig.services, job))


def write_curves(rig, job_id, curves, folder="train"):
    written = io.BytesIO()
    for name, values in curves.items():
        for step, value in enumerate(values):
            summary = Summary(value=[Summary.Value(tag=f"epoch_{name}", simple_value=value)])
            RecordWriter(written).write(Event(wall_time=1.0, step=step, summary=summary).SerializeToString())
    rig.emulator.write(f"gs://out/{job_id}/logs/{folder}/events.out.tfevents.1", written.getvalue())


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing = "Chromium is not on PATH. Install it: apt-get install chromium"
        if os.environ.get("REQUIRE_BROWSER") == "1":
            pytest.fail(missing, pytrace=False)
        pytest.skip(missing)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser
