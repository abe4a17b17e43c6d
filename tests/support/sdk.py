"""Google's SDK, set up as a user would, but with no credentials and only the emulator to talk to."""

import pytest


@pytest.fixture
def sdk(local_runbell, monkeypatch):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import aiplatform

    # The SDK would ask Resource Manager for the project's id.
    monkeypatch.setattr(aiplatform.utils.resource_manager_utils, "get_project_id", lambda *_, **__: "acme-ml")
    config = aiplatform.initializer.global_config
    monkeypatch.setattr(config, "__dict__", dict(vars(config)))
    aiplatform.init(
        project="acme-ml",
        location="us-central1",
        staging_bucket="gs://acme-staging",
        credentials=AnonymousCredentials(),
        api_endpoint=local_runbell._world.emulator.url,
        api_transport="rest",
    )
