"""Vertex AI takes 60 creates a minute in a region."""

from runbell.emulator import Outcome
from tests.support.rig import JOB


def started(rig):
    return [job["displayName"] for job in rig.emulator.jobs()]


def test_an_early_burst_starts_before_the_jobs_that_keep_coming(rig):
    rig.emulator.script(Outcome("never"))
    rig.emulator.quotas["submissions"] = 20
    for number in range(60):
        rig.submit(f"early-{number:02d}")
    for minute in range(3):
        rig.clock.now += 61
        for number in range(20):
            rig.submit(f"late-{minute}-{number:02d}")
        rig.tick(every=0)
    assert len(started(rig)) == 80
    # Eight start side by side, so the last few of a minute may change places.
    assert sum(name.startswith("early") for name in started(rig)[:60]) >= 53
    assert sum(name.startswith("early") for name in started(rig)) == 60


def test_schedules_that_fall_due_together_stop_after_the_first_refusal(rig):
    rig.services.threads = False
    rig.emulator.quotas["submissions"] = 20
    for number in range(100):
        rig.http.put(f"/v1/schedules/s{number}", json={"cron": "1 8 * * *", "request": {"job": JOB}})
    rig.tick()
    assert (rig.emulator.calls["create"], len(started(rig))) == (21, 20)
    rig.tick(4, every=61)
    assert len(started(rig)) == 100
