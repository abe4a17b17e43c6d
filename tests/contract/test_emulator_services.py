"""Storage, ML Metadata and the other kinds of job, through Google's own clients."""

import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import aiplatform_v1, storage

from runbell.emulator import Emulator, Fault, Outcome
from tests.support.emulator_rest import Rest, body, texts

PARENT = "projects/acme/locations/us-central1"
STORE = f"{PARENT}/metadataStores/default"
PIPELINE = {"pipeline_spec": {"pipelineInfo": {"name": "etl"}, "my_key": 0}}


@pytest.fixture
def emu(clock):
    with Emulator(clock=clock) as emulator:
        yield emulator


def options(emu):
    return {"credentials": AnonymousCredentials(), "client_options": {"api_endpoint": emu.url}}


@pytest.fixture
def bucket(emu):
    return storage.Client(project="acme", **options(emu)).bucket("b")


@pytest.fixture
def metadata(emu):
    return aiplatform_v1.MetadataServiceClient(transport="rest", **options(emu))


@pytest.fixture
def pipelines(emu):
    return aiplatform_v1.PipelineServiceClient(transport="rest", **options(emu))


def test_objects_are_listed_by_prefix_and_glob_across_pages(emu, bucket, clock):
    for name in ("logs/a.tfevents.1", "logs/train/b.tfevents.2", "logs/train/c", "logs2/d.tfevents"):
        emu.write(f"gs://b/{name}", b"12345")
    written, clock.now = clock.now, clock.now + 60
    found = list(bucket.list_blobs(prefix="logs/", match_glob="**tfevents*", page_size=1))
    assert [blob.name for blob in found] == ["logs/a.tfevents.1", "logs/train/b.tfevents.2"]
    assert {(blob.size, blob.updated.timestamp()) for blob in found} == {(5, written)}
    assert list(bucket.list_blobs(prefix="nothing/")) == []


def test_a_download_serves_only_the_range_asked_for(emu, bucket):
    emu.write("gs://b/a b/é", b"01234")
    emu.write("gs://b/a b/é", b"56789", append=True)
    blob = bucket.blob("a b/é")
    assert blob.download_as_bytes(start=3, end=6) == b"3456"
    assert blob.download_as_bytes(start=8) == b"89"
    assert emu.calls["storage_bytes"] == 6
    assert blob.download_as_bytes() == b"0123456789"
    with pytest.raises(exceptions.RequestRangeNotSatisfiable):
        blob.download_as_bytes(start=10)
    emu.fail(Fault("storage", 403, times=None))
    with pytest.raises(exceptions.Forbidden):
        blob.download_as_bytes()


def test_no_object_name_leaves_the_storage_folder(emu, bucket):
    emu.write("gs://b/inside", b"x")
    (emu.data_dir / "outside").write_text("private")
    (emu.data_dir / "storage/b/link").symlink_to(emu.data_dir)
    (emu.data_dir / "storage/b/file-link").symlink_to(emu.data_dir / "outside")
    for name in ("../../outside", "link/outside", "file-link", str(emu.data_dir / "outside")):
        with pytest.raises(exceptions.NotFound):
            bucket.blob(name).download_as_bytes()
        with pytest.raises(ValueError, match="is not an object"):
            emu.write(f"gs://b/{name}", b"changed")
    listed = [blob.name for prefix in ("", "../../", "link/") for blob in bucket.list_blobs(prefix=prefix)]
    assert listed == ["inside"]


def test_contexts_need_a_store_and_are_made_once(emu, metadata):
    with pytest.raises(exceptions.NotFound):
        metadata.create_context(parent=STORE, context={"display_name": "churn"}, context_id="churn")
    made = metadata.create_metadata_store(parent=PARENT, metadata_store={}, metadata_store_id="default")
    assert made.result().name == metadata.get_metadata_store(name=STORE).name
    run = {"display_name": "one", "metadata": {"_state": "RUNNING", "other_key": 1}}
    for name in ("churn", "churn-one"):
        metadata.create_context(parent=STORE, context=run, context_id=name)
    with pytest.raises(exceptions.Conflict):
        metadata.create_context(parent=STORE, context=run, context_id="churn")
    child = f"{STORE}/contexts/churn-one"
    metadata.add_context_children(context=f"{STORE}/contexts/churn", child_contexts=[child])
    metadata.update_context(context={"name": child, "metadata": {"_state": "FAILED"}})
    assert metadata.get_context(name=child).parent_contexts == [emu.contexts()["churn"]["name"]]
    assert emu.contexts()["churn-one"]["metadata"] == {"_state": "FAILED"}

    rest = Rest(emu.url)
    assert rest.post(body(spec={"experimentRun": child})).status_code == 200
    for key in ("experiment", "experimentRun"):
        assert rest.post(body(spec={key: f"{child}-x"})).status_code == 400


def test_a_tuning_job_that_succeeds_has_measured_trials(emu):
    emu.script(Outcome())
    parameters = [
        {"parameterId": "lr", "doubleValueSpec": {"minValue": 0.1, "maxValue": 0.2}},
        {"parameterId": "act", "categoricalValueSpec": {"values": ["relu"]}},
    ]
    study = {"metrics": [{"metricId": "loss", "goal": "MINIMIZE"}], "parameters": parameters}
    job = {"displayName": "t", "studySpec": study, "trialJobSpec": body()["jobSpec"]}
    name = emu.add("acme", "us-central1", job | {"maxTrialCount": 3, "parallelTrialCount": 1}, "tuning")[
        "name"
    ]
    client = aiplatform_v1.JobServiceClient(transport="rest", **options(emu))
    trials = client.get_hyperparameter_tuning_job(name=name).trials
    assert len({trial.final_measurement.metrics[0].value for trial in trials}) == 3
    assert all(0.1 <= t.parameters[0].value <= 0.2 and t.parameters[1].value == "relu" for t in trials)


def test_a_pipeline_id_is_taken_once_in_a_region(emu, pipelines):
    def create(parent):
        return pipelines.create_pipeline_job(parent=parent, pipeline_job=PIPELINE, pipeline_job_id="etl-1")

    assert create(PARENT).name.endswith("/pipelineJobs/etl-1")
    with pytest.raises(exceptions.Conflict):
        create(PARENT)
    create("projects/acme/locations/us-east4")
    assert [job["pipelineSpec"] for job in emu.jobs()] == [PIPELINE["pipeline_spec"]] * 2


def test_pipelines_have_their_own_states_filters_and_log_resource(emu, pipelines):
    for name, end in (("over", "expired"), ("live", "never")):
        emu.script(Outcome(end, logs=["hello"]))
        pipelines.create_pipeline_job(parent=PARENT, pipeline_job=PIPELINE, pipeline_job_id=name)

    def ids(text):
        found = pipelines.list_pipeline_jobs({"parent": PARENT, "filter": text})
        return [job.name.rpartition("/")[2] for job in found]

    assert ids('state="PIPELINE_STATE_FAILED"') == ids('end_time>"2020-01-01T00:00:00Z"') == ["over"]
    assert ids('pipeline_name="etl" AND pipeline_job_user_id="live"') == ["live"]
    with pytest.raises(exceptions.BadRequest):
        ids('state="JOB_STATE_FAILED"')
    about = 'resource.type="aiplatform.googleapis.com/PipelineJob" resource.labels.pipeline_job_id="live"'
    events = Rest(emu.url).logs(filter=about).json()["entries"]
    assert [event["jsonPayload"]["state"] for event in events] == [
        "PIPELINE_STATE_PENDING",
        "PIPELINE_STATE_RUNNING",
    ]
    assert texts(Rest(emu.url).logs(filter='resource.labels.job_id="live"')) == []
