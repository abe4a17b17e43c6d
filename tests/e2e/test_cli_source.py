import re
import shlex
from pathlib import Path

import pytest

from runbell.local.embedded import Embedded
from tests.support.command import Command
from tests.support.folders import write

PAGE = (Path(__file__).parents[2] / "docs/guides/from-a-folder.md").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("server"), tick=0.1) as server:
        yield server


def test_the_pages_example_goes_from_a_folder_to_a_failure_to_a_result(server, tmp_path):
    program, commands = re.findall(r"(?ms)^```\w+\n(.*?)^```", PAGE)[:2]
    wrong, right = (shlex.split(line)[1:] for line in commands.splitlines())
    runbell = Command(server.url, write(tmp_path, {"train.py": program, ".env": "A=1"}))
    failed = runbell(*wrong, code=1)
    assert "ValueError: could not convert string to float: 'fast'" in failed.stdout
    assert "Left out (may hold secrets): .env\nUploaded." in failed.stderr
    mended = runbell(*right)
    assert "trained on 100 samples at 0.1" in mended.stdout
    assert "not uploaded again" in mended.stderr


def test_a_sweep_is_packed_once_and_a_flags_folder_starts_from_where_it_is_typed(server, tmp_path):
    write(tmp_path, {"jobs/job.yaml": "{image: x:1, args: [python, a.py, '${N}']}", "code/a.py": ""})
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
