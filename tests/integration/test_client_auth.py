"""Who gets which token. `runbell.test` stands for a deployed server; no outside name resolves."""

import base64
import json
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import compute_engine, identity_pool, impersonated_credentials, jwt
from google.auth.credentials import AnonymousCredentials
from google.oauth2 import credentials as people
from google.oauth2 import service_account

import runbell
from tests.support.scripted_server import Reply, ScriptedServer

ACCOUNT = "ci@acme.iam.gserviceaccount.com"
HEALTH = "GET /v1/health"


def id_token(lifetime=3600):
    parts = [{"alg": "RS256"}, {"exp": int(time.time()) + lifetime}, "signature"]
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_here(host, *args, **kwargs):
        if host not in ("runbell.test", "localhost", "127.0.0.1"):
            raise socket.gaierror(f"{host} is not on this machine")
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_here)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("google.auth.default", lambda: pytest.fail("looked for default credentials"))


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=runbell.test")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.DNSName("runbell.test"), x509.DNSName("localhost")]), False
        )
        .sign(key, hashes.SHA256())
    )
    form = serialization.Encoding.PEM
    path = tmp_path_factory.mktemp("tls") / "runbell.pem"
    private = key.private_bytes(form, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(form))
    return path


@pytest.fixture
def deployed(pem, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
    with ScriptedServer(tls) as server:
        server.url = f"https://runbell.test:{server.server_port}"
        server.on(HEALTH, {"status": "ok"})
        yield server


@pytest.fixture
def plain():
    with ScriptedServer() as server:
        server.on(HEALTH, {"status": "ok"})
        yield server


def sent(server):
    return [call.headers["Authorization"] for call in server.calls(HEALTH)]


def person(google):
    return people.Credentials(
        "access", refresh_token="r", token_uri=f"{google.url}/token", client_id="c", client_secret="s"
    )


def test_the_token_in_the_environment_wins_even_over_netrc(deployed, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("RUNBELL_TOKEN", "mine\n")
    runbell.Client(deployed.url, AnonymousCredentials()).health()
    assert sent(deployed) == ["Bearer mine"]


def test_a_malformed_token_is_refused_without_being_shown(deployed, monkeypatch):
    monkeypatch.setenv("RUNBELL_TOKEN", "hunter2\nX: y")
    with pytest.raises(runbell.InvalidRequest, match="RUNBELL_TOKEN") as refusal:
        runbell.Client(deployed.url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("host", ["runbell.test", "127.0.0.1"])
def test_no_token_travels_over_plain_http(plain, monkeypatch, host):
    monkeypatch.setenv("RUNBELL_TOKEN", "mine")
    runbell.Client(f"http://{host}:{plain.server_port}").health()
    assert sent(plain) == [None]


def test_no_token_goes_to_loopback_over_https(deployed, pem, monkeypatch):
    monkeypatch.setenv("RUNBELL_TOKEN", "mine")
    client = runbell.Client(f"https://localhost:{deployed.server_port}")
    client._transport._session.verify = str(pem)
    client.health()
    assert sent(deployed) == [None]


def test_a_redirect_is_not_followed(deployed, plain, monkeypatch):
    monkeypatch.setenv("RUNBELL_TOKEN", "mine")
    deployed.on(HEALTH, Reply(307, "", {"Location": f"{plain.url}/v1/health"}))
    with pytest.raises(runbell.Unavailable, match="307"):
        runbell.Client(deployed.url).health()
    assert plain.seen == []


def test_loopback_is_reached_without_the_proxy(plain, monkeypatch):
    with ScriptedServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert runbell.Client(plain.url).health() == {"status": "ok"}
        assert proxy.seen == []


def test_a_person_sends_their_id_token_and_fetches_it_once(deployed, plain, monkeypatch):
    plain.on("POST /token", {"access_token": "access", "id_token": "identity", "expires_in": 3600})
    monkeypatch.setattr("google.auth.default", lambda: (person(plain), None))
    client = runbell.Client(deployed.url)
    client.health()
    client.health()
    assert sent(deployed) == ["Bearer identity"] * 2
    assert len(plain.seen) == 1


@pytest.mark.parametrize("reply", [{"access_token": "access"}, Reply(400, {"error": "invalid_grant"})])
def test_a_person_with_no_id_token_is_told_how_to_sign_in(deployed, plain, reply):
    plain.on("POST /token", reply)
    with pytest.raises(runbell.Denied, match="gcloud auth application-default login"):
        runbell.Client(deployed.url, person(plain)).health()
    assert deployed.seen == []


def test_a_key_gets_a_token_for_this_server_and_renews_it(deployed, plain, pem):
    expiring, fresh = id_token(5), id_token()
    plain.on("POST /token", {"id_token": expiring}, {"id_token": fresh})
    key = {"client_email": ACCOUNT, "token_uri": f"{plain.url}/token", "private_key": pem.read_text()}
    client = runbell.Client(deployed.url, service_account.Credentials.from_service_account_info(key))
    for _ in range(3):
        client.health()
    assert sent(deployed) == [f"Bearer {token}" for token in (expiring, fresh, fresh)]
    assertion = parse_qs(plain.seen[0].body.decode())["assertion"][0]
    assert jwt.decode(assertion, verify=False)["target_audience"] == deployed.url


@pytest.mark.parametrize("federated", [False, True])
def test_an_impersonated_account_gets_a_token_for_this_server(deployed, plain, tmp_path, federated):
    token, path = id_token(), f"/v1/projects/-/serviceAccounts/{ACCOUNT}"
    endpoint = f"{deployed.url}{path}:generateAccessToken"
    deployed.on(f"POST {path}:generateIdToken", {"token": token})
    plain.on("POST /sts", {"access_token": "access", "expires_in": 3600})
    if federated:
        (tmp_path / "oidc").write_text("from-ci")
        credentials = identity_pool.Credentials(
            audience="//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/ci",
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            token_url=f"{plain.url}/sts",
            credential_source={"file": str(tmp_path / "oidc")},
            service_account_impersonation_url=endpoint,
        )
    else:
        credentials = impersonated_credentials.Credentials(
            person(plain), ACCOUNT, [], iam_endpoint_override=endpoint
        )
    runbell.Client(deployed.url, credentials).health()
    assert sent(deployed) == [f"Bearer {token}"]
    assert json.loads(deployed.calls(f"POST {path}:generateIdToken")[0].body)["audience"] == deployed.url


def test_a_machine_asks_its_metadata_server_for_a_token_for_this_server(deployed, plain, monkeypatch):
    monkeypatch.setattr(
        "google.auth.compute_engine._metadata._GCE_METADATA_HOST", plain.url.removeprefix("http://")
    )
    token, account = id_token(), "GET /computeMetadata/v1/instance/service-accounts/default/"
    plain.on(account, {"email": ACCOUNT})
    plain.on(f"{account}identity", token)
    runbell.Client(deployed.url, compute_engine.Credentials()).health()
    assert sent(deployed) == [f"Bearer {token}"]
    assert plain.calls(f"{account}identity")[0].query["audience"] == [deployed.url]


def test_a_refusal_names_the_role(deployed, monkeypatch):
    monkeypatch.setenv("RUNBELL_TOKEN", "mine")
    deployed.on(HEALTH, Reply(403, "<h1>Forbidden</h1>"))
    with pytest.raises(runbell.Denied, match=r"roles/run\.invoker"):
        runbell.Client(deployed.url).health()
