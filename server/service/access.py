"""Who a caller is, and whether it may open one more call."""

from collections import Counter
from collections.abc import Mapping

from octavo.server.errors import CallError
from octavo.server.service.keys import ANYONE, ApiKeys, Key

_RETRY_SECONDS = 0.5  # long enough that the refusals of a crowd take little of the event loop


class Access:
    """Belongs to the event loop. `keys` may be replaced, and calls that are open go on."""

    def __init__(self, keys: ApiKeys | None) -> None:
        self.keys = keys
        self.open_calls = Counter[str]()  # by the key's name

    def identify(self, headers: Mapping[str, str]) -> Key:
        return self.keys.identify(headers.get("authorization", "")) if self.keys else ANYONE

    def enter(self, key: Key) -> None:
        """It must leave, even if this raises."""
        self.open_calls[key.name] += 1
        if key.max_calls and self.open_calls[key.name] > key.max_calls:
            message = f"This API key may have {key.max_calls} calls open at once. Retry soon."
            raise CallError("KEY_LIMIT", message, retry_after=_RETRY_SECONDS)

    def leave(self, key: Key) -> None:
        self.open_calls[key.name] -= 1
