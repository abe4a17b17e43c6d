"""`.gitignore` and `.runbellignore`, read as git reads the former."""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from runbell.core.errors import InvalidInput

OWN_FILE = ".runbellignore"


class Rule(NamedTuple):
    file: Path
    text: str
    regex: re.Pattern[str]
    excludes: bool

    @property
    def asks_by_name(self) -> bool:
        """Whether it brings a file back on purpose, as neither a wildcard nor a rule for git does."""
        return not self.excludes and self.file.name == OWN_FILE and not re.search(r"[*?\[]", self.text)

    def matches(self, relative: str) -> bool:
        """Only for the path itself. The library also matches what lies in a folder, which git does not."""
        return any(
            match.lastgroup is None or match.end() == len(relative) for match in self.regex.finditer(relative)
        )


def rules_in(folder: Path) -> list[Rule]:
    """In rising order of precedence."""
    files = (folder / ".gitignore", folder / OWN_FILE)
    return [rule for file in files if file.is_file() for rule in _read(file)]


def rules_above(folder: Path) -> list[Rule]:
    """Those of the repository around the folder. If they exclude all of it, it was named despite them."""
    path = [folder, *folder.parents]
    top = next((index for index, each in enumerate(path) if (each / ".git").exists()), 0)
    rules: list[Rule] = []
    for index in range(top, 0, -1):
        rules += rules_in(path[index])
        if (rule := deciding_rule(rules, path[index - 1], is_folder=True)) and rule.excludes:
            return []
    return rules


def deciding_rule(rules: list[Rule], path: Path, *, is_folder: bool) -> Rule | None:
    whole, file, relative = path.as_posix() + "/" * is_folder, None, ""
    for rule in reversed(rules):
        if rule.file is not file:
            file, relative = rule.file, whole.removeprefix(rule.file.parent.as_posix()).lstrip("/")
        if rule.matches(relative):
            return rule
    return None


def _read(file: Path) -> list[Rule]:
    data = file.read_bytes()
    # PowerShell's > writes UTF-16. Other bytes are kept as they are, as in the names of files.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    text = os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
    if "\0" in text:
        raise InvalidInput(f"{file}: is not text, so what it excludes is unknown. Save it as UTF-8.")
    rules = []
    for line in re.split(r"\r\n?|\n", text):
        # The library would let a/** match the folder itself, and a/**/ match files.
        spelt_out = re.sub(r"/\*\*(/?) *$", r"/**/*\1", line)
        with suppress(ValueError, re.error):  # For git too, a malformed pattern matches nothing.
            rules += [
                Rule(file, line.strip(), pattern.regex, pattern.include)
                for pattern in GitIgnoreSpec.from_lines([spelt_out], backend="simple").patterns
                if pattern.include is not None and pattern.regex is not None
            ]
    return rules
