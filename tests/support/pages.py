"""The manual's pages, and the code blocks in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for glob in ("*.md", "docs/**/*.md", "examples/*.md")
    for path in sorted(ROOT.glob(glob))
}


def blocks(language):
    return [
        (page, text)
        for page, whole in PAGES.items()
        for text in re.findall(rf"(?ms)^```{language}\n(.*?)^```", whole)
    ]
