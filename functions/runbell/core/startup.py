"""The start-up script, which unpacks a job's source and runs its setup before it becomes the program."""

import re
from collections.abc import Sequence

MAX_SOURCE_BYTES = 256 * 2**20
SETUP_FAILED = "runbell: setup failed"
SOURCE_FAILED = "runbell: unpacking the source failed"

# Vertex AI may expand $(NAME) and shorten $$ in a command, as Kubernetes does. So neither is in the script,
# and a word that has one travels with this after the dollar sign, which the script takes out again.
_GAP = "<runbell>"
_NAMED_BY_HASH = re.compile(r"/([0-9a-f]{64})\.tar\.gz$")

# Its arguments are the archive, its hash, the setup command, and then the program.
SCRIPT = f"""\
for runbell_rest do
  shift; runbell_word=
  while case $runbell_rest in *'${_GAP}'*) true;; *) false;; esac; do
    runbell_word=$runbell_word${{runbell_rest%%'${_GAP}'*}}'$'; runbell_rest=${{runbell_rest#*'${_GAP}'}}
  done
  set -- "$@" "$runbell_word$runbell_rest"
done
trap 'kill $! 2>/dev/null; exit 143' TERM INT
give_up() {{ echo "Error: $1" >&2; echo '{SOURCE_FAILED}' >&2; exit 1; }}
digest() {{
  sha256sum || shasum -a 256 ||
    python3 -Ic 'import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())'
}}
if [ -n "$1" ]; then
  runbell_file=${{RUNBELL_GCS_MOUNT:-/gcs}}/${{1#gs://}} runbell_dir=${{RUNBELL_SOURCE_DIR:-/tmp/runbell}}
  [ -r "$runbell_file" ] || give_up "$1 is gone, or the job's service account may not read it."
  [ -z "$2" ] || case `digest <"$runbell_file" 2>/dev/null` in
    "$2"*) ;;
    "") give_up "the image has neither sha256sum nor python3. Add one.";;
    *) give_up "$1 does not match the hash in its name. Delete it, and submit again.";;
  esac
  mkdir -p "$runbell_dir" && cd "$runbell_dir" || give_up "cannot make $runbell_dir. Set RUNBELL_SOURCE_DIR."
  tar -xzpof "$runbell_file" || python3 -Im tarfile -e "$runbell_file" . ||
    give_up "cannot unpack $1. That takes free disk, and tar with gzip or else python3."
fi
if [ -n "$3" ]; then
  /bin/sh -ec "$3" &
  wait $! || {{ set -- $?; echo '{SETUP_FAILED}' >&2; exit "$1"; }}
fi
shift 3
exec "$@"
"""


def archive_uri(bucket: str, sha256: str) -> str:
    """Apart from the outputs under `runbell/`, so that a rule that deletes old outputs can spare it."""
    return f"gs://{bucket}/runbell-source/{sha256}.tar.gz"


def started_by_script(program: Sequence[str], archive: str, setup: str) -> dict[str, list[str]]:
    """A container's `command` and `args`. A tuning job's parameters follow the latter, as they always do."""
    named = _NAMED_BY_HASH.search(archive)
    own = [archive, named[1] if named else "", setup]
    return {
        "command": ["/bin/sh", "-c", SCRIPT, "runbell", *map(_protected, own)],
        "args": [*map(_protected, program)],
    }


def own_arguments(command: Sequence[str]) -> tuple[str, str] | None:
    """The archive and the setup command, if this `command` is from `started_by_script`."""
    match command:
        case ["/bin/sh", "-c", _, "runbell", archive, _, setup]:
            return as_typed(archive), as_typed(setup)
    return None


def as_typed(word: str) -> str:
    """What the program is given for a word of `args`."""
    return word.replace(f"${_GAP}", "$")


def _protected(word: str) -> str:
    return re.sub(rf"\$(?=[$(]|{_GAP})", f"${_GAP}", word)
