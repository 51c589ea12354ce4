"""What the admission limits count: the runs that are active, and those admitted in the last minute."""

from collections import Counter, deque
from datetime import datetime, timedelta

from memind_domain.gates import Load, Task

WINDOW = timedelta(minutes=1)


class Admissions:
    def __init__(self) -> None:
        self._active = 0
        self._by_subject: Counter[tuple[str, str]] = Counter()
        self._recent: deque[datetime] = deque()

    def count(self, task: Task, change: int) -> None:
        subject = task.tenant_id, task.user_id
        self._active += change
        self._by_subject[subject] += change
        if not self._by_subject[subject]:
            del self._by_subject[subject]

    def note(self, time: datetime) -> None:
        self._recent.append(time)

    def load(self, task: Task, now: datetime) -> Load:
        while self._recent and self._recent[0] <= now - WINDOW:
            self._recent.popleft()
        return Load(self._active, self._by_subject[task.tenant_id, task.user_id], len(self._recent))
