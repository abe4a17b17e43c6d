import pytest

from runbell.emulator import Fault, Outcome

FALLBACKS = [{"location": "us-east4"}, {"location": "us-west1"}]
NO_MACHINE = 'Machine type "n1-standard-4" is not supported.'


def refuse(rig, location, status=400, message=NO_MACHINE):
    rig.emulator.fail(Fault("create", status, message, times=None, location=location))


def attempts(rig):
    return [(a["location"], a["cause"] or a["state"]) for a in rig.job()["attempts"]]


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [(400, NO_MACHINE, "invalid_spec"), (403, "Permission denied on this location.", "permission")],
)
def test_a_refused_placement_gives_way_to_an_untried_fallback(rig, status, message, cause):
    rig.emulator.script(Outcome("stockout"), location="us-central1")
    refuse(rig, "us-east4", status, message)
    rig.submit(retry={"fallbacks": FALLBACKS})
    rig.tick(3)
    assert attempts(rig) == [("us-central1", "stockout"), ("us-east4", cause), ("us-west1", "succeeded")]


@pytest.mark.parametrize(
    "retry",
    [
        {"max_attempts": 3},
        {"fallbacks": FALLBACKS, "max_attempts": 1},
        {"fallbacks": FALLBACKS, "causes": ["stockout"]},
    ],
)
def test_a_refusal_ends_the_job_with_no_fallback_attempt_or_leave_to_go_on(rig, retry):
    refuse(rig, "us-central1")
    rig.submit(retry=retry)
    rig.tick(3)
    assert (rig.ending(), len(attempts(rig))) == (("failed", "invalid_spec"), 1)


def test_when_every_placement_fails_the_message_has_the_first_cause_and_the_last_refusal(rig):
    rig.emulator.script(Outcome("stockout"))
    refuse(rig, "us-east4")
    refuse(rig, "us-west1")
    rig.submit(retry={"fallbacks": FALLBACKS, "max_attempts": 6})
    rig.tick(3)
    assert (rig.ending(), len(attempts(rig))) == (("failed", "invalid_spec"), 3)
    assert all(part in rig.job()["message"] for part in ("us-central1 (stockout)", "us-west1", NO_MACHINE))


@pytest.mark.parametrize("refused", ["us-central1", "us-east4"])
def test_a_refusal_is_not_hidden_by_a_last_placement_that_has_no_machines(rig, refused):
    rig.emulator.script(Outcome("stockout"))
    refuse(rig, refused)
    rig.submit(retry={"fallbacks": FALLBACKS})
    rig.tick(4)
    assert rig.ending() == ("failed", "stockout")
    parts = ("Attempt 1 failed in us-central1", f"{refused} (invalid_spec)", "Attempt 3 failed in us-west1: ")
    assert all(part in rig.job()["message"] for part in parts)
