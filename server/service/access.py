"""Who a caller is, and whether it may open one more call."""

import time
from collections import Counter
from collections.abc import Mapping

from octavo.server.errors import CallError
from octavo.server.service.keys import ANYONE, ApiKeys, Key

_RETRY_SECONDS = 0.5  # long enough that the refusals of a crowd take little of the event loop
# Callers that send again at once would take all of it, so refusals beyond these are held back.
_PROMPT_REFUSALS, _SECONDS_A_REFUSAL = 20, 0.05


class Access:
    """Belongs to the event loop. `keys` may be replaced, and calls that are open go on."""

    def __init__(self, keys: ApiKeys | None) -> None:
        self.keys = keys
        self.open_calls = Counter[str]()  # by the key's name
        self._refusals_due: dict[str, float] = {}  # when each name's last one was, at their pace

    def identify(self, headers: Mapping[str, str]) -> Key:
        return self.keys.identify(headers.get("authorization", "")) if self.keys else ANYONE

    def enter(self, key: Key, deadline: float) -> None:
        """It must leave, even if this raises."""
        self.open_calls[key.name] += 1
        if key.max_calls and self.open_calls[key.name] > key.max_calls:
            message = f"This API key is at its limit of open calls, {key.max_calls}. Retry soon."
            refusal = CallError("KEY_LIMIT", message, retry_after=_RETRY_SECONDS)
            refusal.delay = self._delay_of_refusal(key.name, deadline)
            raise refusal

    def leave(self, key: Key) -> None:
        self.open_calls[key.name] -= 1

    def _delay_of_refusal(self, name: str, deadline: float) -> float:
        now = time.monotonic()
        earliest = now - _PROMPT_REFUSALS * _SECONDS_A_REFUSAL
        due = max(earliest, self._refusals_due.get(name, earliest)) + _SECONDS_A_REFUSAL
        self._refusals_due[name] = due = min(due, now + _RETRY_SECONDS)
        return max(0.0, min(due - now, (deadline - now) / 2))
