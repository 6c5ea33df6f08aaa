"""Chooses a call's replicas, by their load and by what they have cached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from octavo.engine.jobs import Caller, EncodingJob, Progress
from octavo.server.models.replicas.base import AnyJob, Replica
from octavo.server.models.versions import Version
from octavo.server.service.admission import Admission
from octavo.server.service.queue import Queue


@dataclass(slots=True, eq=False)
class Member:
    """A replica, with what the service keeps for it."""

    replica: Replica
    admission: Admission
    load: int = 0  # the work of its open jobs

    def work_of(self, job: AnyJob) -> int:
        """The tokens that it would run here."""
        size = self.replica.size_of(job)
        answer = size.width * self.replica.forecast.lengths.mean(size.answer)
        return round(size.source - size.cached_source + size.prompt - size.cached_prompt + answer)

    def load_with(self, job: AnyJob) -> int:
        return self.load + self.work_of(job)


class Part(NamedTuple):
    """A call on one replica."""

    member: Member
    caller: Caller  # with the progress that it has made there

    @property
    def takes_jobs(self) -> bool:
        return self.member.replica.is_up and not self.member.replica.host.is_leaving


class Pool:
    """A model's replicas."""

    def __init__(self, replicas: Sequence[Replica], max_wait: float | None) -> None:
        self.members = [Member(replica, Admission(replica, max_wait)) for replica in replicas]

    @property
    def is_busy(self) -> bool:
        return all(member.admission.is_busy for member in self.members)

    def choose(self, first: AnyJob, inputs: int, caller: Caller) -> list[Part]:
        """A replica for each of a call's inputs, as far as they go round."""
        if len(self.members) == 1:
            return [Part(self.members[0], caller)]
        up = [member for member in self.members if member.replica.is_up] or self.members[:1]
        staying = [member for member in up if not member.replica.host.is_leaving] or up
        chosen = sorted(staying, key=lambda member: member.load_with(first))[:inputs]
        if len(chosen) == 1:
            return [Part(chosen[0], caller)]
        return [Part(member, replace(caller, progress=Progress())) for member in chosen]

    def time_to_room(self, now: float) -> float:
        return min(member.admission.time_to_room(now) for member in self.members)

    def expected_wait(self, now: float) -> float:
        """A new call goes to the replica that has least to do."""
        up = [member for member in self.members if member.replica.is_up]
        return min((member.admission.expected_wait(now) for member in up), default=0.0)


class Target(NamedTuple):
    """A version of a model, with what the service keeps for it."""

    version: Version
    queue: Queue
    pool: Pool

    @classmethod
    def of(cls, version: Version) -> "Target":
        own = version.tenant.settings
        queue = Queue(own.max_queue, own.max_queue_bytes)
        return cls(version, queue, Pool(version.replicas, own.max_wait))


def by_input(jobs: Sequence[Any]) -> Iterator[list[Any]]:
    """The samples of one prompt stay together, and share its pages."""

    def input_of(job: AnyJob) -> int:
        return id(job.tokens if isinstance(job, EncodingJob) else job.source or job.prompt)

    return (list(own) for _, own in groupby(jobs, input_of))
