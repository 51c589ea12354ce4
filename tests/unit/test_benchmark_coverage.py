from ops.benchmarks import surface


def test_the_surface_benchmark_has_a_case_for_every_command_read_and_verb():
    assert surface.uncovered() == set()
