"""fixtures/format-1/surface.txt is what release 0.1 made public. Lines are never removed from it."""

from pathlib import Path

from tests.support.surface import surface

RELEASED = Path(__file__).parents[1] / "fixtures/format-1/surface.txt"


def test_every_released_name_argument_flag_route_setting_and_field_is_still_there(rig):
    assert sorted(set(RELEASED.read_text().splitlines()) - surface(rig)) == []
