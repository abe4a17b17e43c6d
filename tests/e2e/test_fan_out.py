from benchmarks import measures
from runbell.wiring import SCALE_OUT_AT


def test_two_processes_share_the_scopes_on_googles_emulators(google, google_project):
    [(_, figure, _, both_worked)] = measures.scale_out(google, each=SCALE_OUT_AT // 4 + 1)
    assert both_worked, figure
