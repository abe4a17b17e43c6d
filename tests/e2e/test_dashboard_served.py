import re
import signal

import requests

from runbell.local.cluster import Cluster
from tests.support.command import Command, read_until
from tests.support.rig import JOB
from tests.support.serving import until


def test_the_deployed_function_serves_pages_and_static_files(google):
    with Cluster(tick=0.5, google=google) as cluster:
        requests.post(f"{cluster.url}/v1/jobs", json={"id": "one", "job": JOB}, timeout=30)
        first, job = (requests.get(cluster.url + path, timeout=30) for path in ("/", "/jobs/one"))
        files = set(re.findall(r'"\./(assets/[^"]+)"', first.text))
        types = {requests.get(f"{cluster.url}/{file}", timeout=30).headers["Content-Type"] for file in files}
    assert 'href="./jobs/one"' in first.text
    assert "runbell rerun one" in job.text
    assert "frame-ancestors 'none'" in job.headers["Content-Security-Policy"]
    assert {kind.partition(";")[0] for kind in types} == {"text/css", "text/javascript", "image/svg+xml"}


def test_the_demo_can_stay_up_until_it_is_interrupted(tmp_path):
    # The scenes have their own test.
    (tmp_path / "sitecustomize.py").write_text(
        "from runbell.local.demo import scenes\nscenes.SCENES.clear()\n"
    )
    with Command("", tmp_path).start("demo", "--keep", PYTHONPATH=str(tmp_path)) as process:
        url = re.search(r"http://\S+", read_until(process.stdout, "The dashboard is at"))[0]
        until(lambda: "Stuck in the queue" in requests.get(url, timeout=30).text)
        assert "nightly-ranker" in requests.get(url, timeout=30).text
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
