"""Usage as a table, with a bar for each row and a total."""

from collections.abc import Sequence

from rich.text import Text

from runbell.cli.display import views
from runbell.core.api.replies import UsageRow
from runbell.core.money.usage import added_up, cost_and_waste

BAR_WIDTH = 20


def show(by: str, rows: Sequence[UsageRow]) -> None:
    screen, total, most = views.Screen(), added_up("Total", rows), max(row["usd"] for row in rows)
    marks = "█░" if screen.encoding.startswith("utf") else "#x"

    def cells(row: UsageRow) -> list[object]:
        money = cost_and_waste(row, total)
        counts = [f"{row['jobs']:,}", f"{row['failed']:,}", f"{row['accelerator_hours']:,.1f}"]
        unpriced = [f"{row['unpriced']:,}"] if total["unpriced"] else []
        return [row["key"] or "(none)", *counts, *money, *unpriced]

    headings = [by.removeprefix("label:").upper(), "JOBS", "FAILED", "GPU HOURS", "COST", "WASTED"]
    headings += ["UNPRICED", ""] if total["unpriced"] else [""]
    table = views.table(headings, [*([*cells(row), _bar(row, most, marks)] for row in rows), cells(total)])
    for column in table.columns[1:-1]:
        column.justify, column.no_wrap = "right", True
    table.rows[-1].style = "bold"
    screen.block(table)
    screen.say()
    screen.say(f"An estimate at list prices. Wasted ({marks[1]}) is what failed or cancelled attempts cost.")
    if count := total["unpriced"]:
        screen.say(f"The cost of {count:,} job{'s' * (count != 1)} is unknown, and is left out.")


def _bar(row: UsageRow, most: float, marks: str) -> Text:
    if not row["usd"]:
        return Text()
    length = max(round(BAR_WIDTH * row["usd"] / most), 1)
    wasted = round(length * row["wasted_usd"] / row["usd"])
    return Text.assemble((marks[0] * (length - wasted), "cyan"), (marks[1] * wasted, "red"))
