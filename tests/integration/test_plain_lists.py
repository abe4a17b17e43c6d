"""A service that refuses a list's filter or read mask costs calls, and nothing else."""

import pytest

from runbell.adapters.vertex import lists
from runbell.emulator import Fault, Outcome
from tests.support.bodies import BODIES

FILTERS, MASKS = "refuse_compound_filters", "refuse_read_masks"


def health(rig):
    return " ".join(rig.http.get("/v1/health").json["problems"])


def calls(rig):
    rig.emulator.calls.clear()
    rig.tick()
    return rig.emulator.calls["list"], rig.emulator.calls["get"]


def theirs(rig, end, kind="custom"):
    rig.emulator.script(Outcome(end), times=1)
    rig.emulator.add("acme-ml", "us-central1", BODIES[kind], kind=kind)


@pytest.mark.parametrize("kind", ["custom", "batch", "pipeline"])
@pytest.mark.parametrize("switches", [[FILTERS], [MASKS], [FILTERS, MASKS]], ids="+".join)
def test_jobs_are_adopted_followed_and_watched_and_health_says_why(rig, kind, switches):
    for switch in switches:
        setattr(rig.emulator, switch, True)
    assert rig.http.put("/v1/watches/all", json={"kinds": [kind]}).status_code == 201
    rig.emulator.script(Outcome(running=200))
    rig.emulator.fail(Fault("create", after_effect=True))
    rig.submit(job=BODIES[kind])
    theirs(rig, "failed", kind)
    rig.tick(5)
    assert (rig.ending(), len(rig.emulator.jobs()), rig.warnings()) == (("succeeded", None), 2, [])
    assert [event["job"]["watched"] for event in rig.events(".failed")] == [True]
    assert f"filter or read mask in {kind}/acme-ml/us-central1" in health(rig)
    assert "doctor --live" in health(rig)


def test_a_create_that_made_nothing_is_made_again(rig):
    rig.emulator.refuse_compound_filters = True
    rig.emulator.fail(Fault("create"))
    rig.submit()
    rig.tick(5)
    assert (rig.ending(), rig.remote_states()) == (("succeeded", None), ["SUCCEEDED"])


def test_the_plainer_list_is_kept_for_a_while_and_the_better_one_comes_back(rig):
    rig.emulator.script(Outcome("never"))
    rig.submit()
    rig.emulator.refuse_read_masks = True
    assert [calls(rig), calls(rig)] == [(2, 0), (1, 0)]
    for _ in range(3):
        rig.tick(5, every=120)
        assert "read mask" in health(rig)
    rig.emulator.refuse_read_masks = False
    rig.tick(every=lists.FALLBACK_FOR)
    assert health(rig) == ""


def test_finished_jobs_add_nothing_to_the_cost_of_a_refused_filter(rig):
    for _ in range(250):
        theirs(rig, "succeeded")
    rig.emulator.script(Outcome("never"))
    rig.submit()
    rig.emulator.refuse_compound_filters = True
    rig.tick()
    assert calls(rig) == (6, 0)


def test_a_list_that_is_given_up_loses_no_job_and_shows_in_health(rig, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    monkeypatch.setattr(lists, "SPARE_PAGES", 2)
    rig.emulator.script(Outcome(running=400))
    rig.submit()
    for _ in range(6):
        theirs(rig, "never")
    rig.emulator.refuse_compound_filters = True
    rig.tick(5)
    assert (rig.job()["state"], rig.warnings()) == ("running", [])
    assert "given up after" in health(rig)
    assert rig.http.get("/private/checkup").json["checks"][0]["status"] == "warning"
    rig.tick(2)
    assert rig.ending() == ("succeeded", None)


def test_a_watch_catches_up_on_what_a_list_that_was_given_up_left_out(rig, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    monkeypatch.setattr(lists, "SPARE_PAGES", 2)
    rig.http.put("/v1/watches/all", json={"kinds": ["custom"]})
    theirs(rig, "failed")
    for _ in range(6):
        theirs(rig, "never")
    rig.emulator.refuse_compound_filters = True
    rig.tick(every=600)
    assert rig.events(".failed") == [] and "missed by a watch" in health(rig)
    rig.emulator.refuse_compound_filters = False
    rig.tick(every=lists.FALLBACK_FOR)
    assert len(rig.events(".failed")) == 1


def test_a_note_that_cannot_be_stored_does_not_spoil_the_list(rig):
    rig.emulator.script(Outcome("never"))
    rig.submit()
    rig.emulator.refuse_read_masks = True
    with rig.broken(rig.store, "put"):
        assert rig.http.get("/private/checkup").json["checks"][0]["status"] == "ok"
