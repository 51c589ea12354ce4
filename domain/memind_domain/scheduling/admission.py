"""What the admission limits count: the runs that are active, and those admitted in the last minute."""

from collections import Counter, deque
from datetime import datetime, timedelta

from memind_domain.routing.gates import AdmissionLoad, GateInput

RATE_WINDOW = timedelta(minutes=1)


class AdmissionCounters:
    def __init__(self) -> None:
        self._active = 0
        self._by_subject: Counter[tuple[str, str]] = Counter()
        self._recent: deque[datetime] = deque()

    def count(self, task: GateInput, change: int) -> None:
        subject = task.tenant_id, task.user_id
        self._active += change
        self._by_subject[subject] += change
        if not self._by_subject[subject]:
            del self._by_subject[subject]

    def add_admission(self, time: datetime) -> None:
        self._recent.append(time)

    def load(self, task: GateInput, now: datetime) -> AdmissionLoad:
        while self._recent and self._recent[0] <= now - RATE_WINDOW:
            self._recent.popleft()
        return AdmissionLoad(self._active, self._by_subject[task.tenant_id, task.user_id], len(self._recent))
