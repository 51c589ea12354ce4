"""The counters behind the admission limits."""

from collections import Counter, deque
from datetime import datetime, timedelta

from memind_domain.routing.gates import AdmissionLoad, GateInput

RATE_WINDOW = timedelta(minutes=1)


class AdmissionCounters:
    """Counts active runs, in total and per subject, and the runs admitted in the last minute."""

    def __init__(self) -> None:
        self._active = 0
        self._by_subject: Counter[tuple[str, str]] = Counter()
        self._recent: deque[datetime] = deque()

    def count_active(self, gate_input: GateInput, change: int) -> None:
        subject = gate_input.tenant_id, gate_input.user_id
        self._active += change
        self._by_subject[subject] += change
        if not self._by_subject[subject]:
            del self._by_subject[subject]

    def add_admission(self, time: datetime) -> None:
        self._recent.append(time)

    def load(self, gate_input: GateInput, now: datetime) -> AdmissionLoad:
        while self._recent and self._recent[0] <= now - RATE_WINDOW:
            self._recent.popleft()
        return AdmissionLoad(
            self._active, self._by_subject[gate_input.tenant_id, gate_input.user_id], len(self._recent)
        )
