"""A version of a model that has loaded, and all that the server has under one name."""

import logging
import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from octavo.engine.stats import Stats
from octavo.model.errors import BundleChangedError
from octavo.server.errors import CallError, engine_down
from octavo.server.models.budget import Tenant
from octavo.server.models.replicas.base import Replica, Report
from octavo.server.models.served_model import ServedModel

logger = logging.getLogger(__name__)

State = Literal["loading", "ready", "restarting", "failed"]


@dataclass(eq=False)
class Version:
    """A call holds the one that it began with, which is not closed until its calls have ended."""

    tenant: Tenant
    model: ServedModel
    replicas: list[Replica] = field(repr=False)
    open_calls: int = 0
    has_changed: bool = False  # its weights, on disk
    idle_since: float = math.inf  # once it has been replaced

    @property
    def state(self) -> State:
        if self.has_changed or all(each.is_lost for each in self.replicas):
            return "failed"
        return "ready" if any(each.is_up for each in self.replicas) else "restarting"

    @property
    def is_broken(self) -> bool:
        """In whole or in part, and in a way that loading it again may fix."""
        return self.has_changed or any(r.is_lost and not r.host.is_stuck for r in self.replicas)

    def check_available(self) -> None:
        if self.has_changed:
            raise engine_down()
        for replica in self.replicas:
            if replica.is_up:
                return
        refusals = (each.refusal() for each in self.replicas)
        raise min(refusals, key=lambda error: error.retry_after or math.inf)

    def check_files(self) -> None:
        """If they have changed, it refuses every call from then on."""
        if not self.has_changed:
            try:
                self.model.bundle.check_unchanged()
            except BundleChangedError as error:
                logger.error("%s has failed: %s", self.model.name, error)
                self.has_changed = True

    def reports(self) -> list[Report]:
        return [replica.report() for replica in self.replicas]


class Slot(NamedTuple):
    current: Version | None = None  # which takes new calls
    draining: tuple[Version, ...] = ()
    past: Report = Report(Stats())  # of the versions that have closed, so that no counter falls
    has_failed: bool = False  # to load, if it has no version

    @property
    def state(self) -> State:
        return self.current.state if self.current else "failed" if self.has_failed else "loading"

    @property
    def versions(self) -> tuple[Version, ...]:
        return (self.current, *self.draining) if self.current else self.draining

    def report(self) -> Report:
        return Report.total([self.past, *(each for v in self.versions for each in v.reports())])

    def version_to_call(self) -> Version:
        """Raises if it has none."""
        if self.current:
            return self.current
        if self.has_failed:
            raise CallError("ENGINE_DOWN", "The model failed to load. The server's log says why.")
        raise CallError("MODEL_LOADING", "The model is loading. Retry soon.", retry_after=1)
