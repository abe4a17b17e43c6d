"""What goes into a folder's archive, and what is left out."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runbell.client.source.ignore_files import OWN_FILE, Rule, deciding_rule, rules_above, rules_in
from runbell.core.errors import InvalidInput

MAX_ENTRIES = 100_000
IGNORED = "ignored"

# Nobody misses these, so they are not reported.
_CLUTTER = (".git", "__pycache__", ".DS_Store")
_ENV_FILE = re.compile(r".*\.env|\.envrc|\.env\.(?!(example|sample|template)$).*", re.I)
_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)|.*\.(key|p12|pfx|jks|ppk)|kaggle\.json"
    r"|\.(ssh|aws|gnupg|netrc|pypirc|git-credentials)",
    re.I,
)
_KEY_TEXT = re.compile(
    rb'(^|"private_key"\s*:\s*")-----BEGIN [A-Z ]*PRIVATE KEY|"type"\s*:\s*"authorized_user"', re.M
)
_LARGEST_KEY = 32 * 1024


class Entry(NamedTuple):
    name: str
    status: os.stat_result
    link: str | None = None

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


@dataclass
class Contents:
    folder: Path
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The names, under the reason."""

    @property
    def files(self) -> list[Entry]:
        return [entry for entry in self.entries if not stat.S_ISDIR(entry.status.st_mode)]


def contents_of(folder: Path) -> Contents:
    """`folder` has no link in its path. The order is the same on any machine. Raises OSError too."""
    contents = Contents(folder)
    waiting = [(folder, rules_above(folder))]
    while waiting:
        parent, outer = waiting.pop()
        rules = outer + rules_in(parent)
        for path in sorted(parent.iterdir(), key=os.fsencode):
            if path.name in _CLUTTER:
                continue
            name, status = path.relative_to(folder).as_posix(), path.lstat()
            is_folder = stat.S_ISDIR(status.st_mode)
            target = Path(os.path.realpath(path)) if stat.S_ISLNK(status.st_mode) else None
            reason = _why_not(path, status, deciding_rule(rules, path, is_folder=is_folder))
            if not reason and target and not target.is_relative_to(folder):
                reason = "links out of the folder"
            if reason:
                contents.left_out.setdefault(reason, []).append(name + "/" * is_folder)
                continue
            contents.entries.append(Entry(name, status, os.path.relpath(target, parent) if target else None))
            if is_folder:
                waiting.append((path, rules))
            if len(contents.entries) > MAX_ENTRIES:
                raise InvalidInput(
                    f"{folder}: has over {MAX_ENTRIES:,} files. "
                    f"Name a smaller folder, or list data in {OWN_FILE}."
                )
    return contents


def _why_not(path: Path, status: os.stat_result, rule: Rule | None) -> str | None:
    if rule and rule.excludes:
        return IGNORED
    if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        return "not regular files"
    if rule and rule.asks_by_name:
        return None
    if stat.S_ISDIR(status.st_mode):
        # Tools mark their caches so. Leaving out the folder too keeps the archive the same when one appears.
        if [each.text for each in rules_in(path)] == ["*"]:
            return IGNORED
        if (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir():
            return "virtual environments"
    elif _ENV_FILE.fullmatch(path.name):
        return "may hold secrets"
    is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_KEY
    # Code that handles keys names them too, and a job cannot do without its code.
    has_key = is_small and path.suffix != ".py" and _KEY_TEXT.search(path.read_bytes())
    return "may hold secrets" if has_key or _KEY_NAME.fullmatch(path.name) else None
