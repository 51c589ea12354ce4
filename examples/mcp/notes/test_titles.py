import unittest
from pathlib import Path

PRODUCT = "Acme"


class Titles(unittest.TestCase):
    def test_each_title_ends_with_the_product(self) -> None:
        for page in Path("docs").glob("*.md"):
            title = page.read_text().splitlines()[0]
            assert title.endswith(PRODUCT), f"{page} has the title {title!r}"
