"""The tables of commands, reads and feeds are written by hand, so each is checked for a forgotten row."""

from memind_schemas import commands, feeds, reads


def defined_in(module, kind):
    return {value for value in vars(module).values() if isinstance(value, kind)}


def test_every_command_is_in_the_table_under_its_own_name():
    assert set(commands.COMMANDS.values()) == defined_in(commands, commands.Command)


def test_every_read_is_in_the_table():
    assert set(reads.READS) == defined_in(reads, reads.Read)


def test_every_feed_is_in_the_table():
    assert set(feeds.FEEDS) == defined_in(feeds, feeds.Feed)
