import re

import requests

from runbell.local.cluster import Cluster
from tests.support.rig import JOB


def test_the_deployed_function_serves_pages_and_static_files(google):
    with Cluster(tick=0.5, google=google) as cluster:
        requests.post(
            f"{cluster.url}/v1/jobs", json={"id": "one", "labels": {"sweep": "s"}, "job": JOB}, timeout=30
        )
        first, job = (requests.get(cluster.url + path, timeout=30) for path in ("/", "/jobs/one"))
        requests.put(f"{cluster.url}/v1/queues/gpus", json={"capacity": {"jobs": 3}}, timeout=30)
        paths = ("/queues", "/spend?label=sweep", "/sweeps/s")
        queues, spend, sweep = (requests.get(cluster.url + path, timeout=30).text for path in paths)
        files = set(re.findall(r'"\./(assets/[^"]+)"', first.text))
        types = {requests.get(f"{cluster.url}/{file}", timeout=30).headers["Content-Type"] for file in files}
    assert 'href="./jobs/one"' in first.text
    assert "runbell rerun one" in job.text
    assert "of 3" in queues and '<th scope="row">s</th>' in spend and 'href="../jobs/one"' in sweep
    assert "frame-ancestors 'none'" in job.headers["Content-Security-Policy"]
    assert {kind.partition(";")[0] for kind in types} == {"text/css", "text/javascript", "image/svg+xml"}
