import pytest

from memind_orchestrator.cli import prose


@pytest.fixture
def wrapped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "31")

    def wrapped(line):
        prose.show(line)
        return capsys.readouterr().out.removesuffix("\n").split(f"\n{prose.CONTINUED}")

    return wrapped


def test_a_line_is_wrapped_between_words(wrapped):
    assert wrapped("   If interrupted, the run goes on without it, and nobody knows.") == [
        "   If interrupted, the run ",
        "goes on without it, and ",
        "nobody knows.",
    ]


@pytest.mark.parametrize("line", ["   " + "x" * 99, "a" + " " * 99 + "b", "名前 " * 40, "x" * 30])
def test_wrapping_keeps_every_character_and_leaves_nothing_for_the_terminal_to_wrap(wrapped, line):
    first, *rest = wrapped(line)
    assert (first + "".join(rest), bool(first.strip())) == (line, True)
    for row in (first, *(prose.CONTINUED + each for each in rest)):
        assert sum(1 if character.isascii() else 2 for character in row) <= 30
