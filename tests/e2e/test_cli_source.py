import pytest

from runbell.local.embedded import Embedded
from tests.support.command import Command
from tests.support.folders import write


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("server"), tick=0.1) as server:
        yield server


def test_a_run_says_what_it_left_out_and_sends_an_unchanged_folder_once(server, tmp_path):
    runbell = Command(server.url, write(tmp_path, {"a.py": "", ".env": "A=1"}))
    words = ["run", "--source", ".", "--image", "local", "--", "python", "a.py"]
    assert "Left out (may hold secrets): .env\nUploaded." in runbell(*words).stderr
    assert "not uploaded again" in runbell(*words).stderr


def test_a_sweep_is_packed_once_and_a_flags_folder_starts_from_where_it_is_typed(server, tmp_path):
    write(tmp_path, {"jobs/job.yaml": "{image: x:1, args: [python, a.py, '${N}']}", "code/a.py": "# A"})
    words = ["jobs/job.yaml", "--source", "code", "--each", "N=1,2,3"]
    assert "Packed" in Command("no server", tmp_path)("validate", *words).stderr
    done = Command(server.url, tmp_path)("submit", *words)
    assert (done.stderr.count("Packed"), done.stderr.count("Uploaded.")) == (1, 1)
    assert "3 of 3 jobs submitted" in done.stdout


def test_a_rerun_takes_edited_code(server, tmp_path):
    runbell = Command(server.url, write(tmp_path, {"a.py": "print(no_such_name)"}))
    runbell("run", "--id", "typo", "--source", ".", "--image", "local", "--", "python", "a.py", code=1)
    write(tmp_path, {"a.py": "print('mended')"})
    runbell("rerun", "typo", "--id", "mended", "--source", ".")
    runbell("wait", "mended")
