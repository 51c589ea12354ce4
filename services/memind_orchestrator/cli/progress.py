"""Progress bars for long work: on standard error, only on a terminal, and only once it is slow."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def bar(doing: str, total: int | None, unit: str = " events") -> tqdm[NoReturn]:
    from tqdm import tqdm

    return tqdm(desc=doing, total=total, unit=unit, unit_scale=True, disable=None, delay=0.3, leave=False)
