"""The event loop's side of the engines: jobs go to replicas, and updates reach their mailboxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from octavo.engine.jobs import J, Update
from octavo.server.errors import CallError
from octavo.server.models.replicas.base import AnyJob, Host
from octavo.server.service.mailbox import Mailbox
from octavo.server.service.routing import Member, Part, Pool, by_input


class _Route(NamedTuple):
    mailbox: Mailbox[Any]
    member: Member
    work: int


class Engines:
    def __init__(self) -> None:
        self._routes: dict[AnyJob, _Route] = {}

    def submit(self, pool: Pool, parts: Sequence[Part], jobs: list[J], mailbox: Mailbox[J]) -> None:
        """Each goes to the part whose replica then has least to do."""
        if not (up := [part for part in parts if part.member.replica.is_up]):
            raise parts[0].member.replica.refusal()
        mailbox.unfinished.update(jobs)
        waves: dict[Part, list[J]] = {}
        if len(pool.members) == 1:
            waves[up[0]] = jobs
            self._routes.update(dict.fromkeys(jobs, _Route(mailbox, up[0].member, 0)))
        for own in by_input(jobs) if len(pool.members) > 1 else ():
            works = {part: part.member.work_of(own[0]) for part in up}
            part = min(up, key=lambda part: part.member.load + works[part])
            waves.setdefault(part, []).extend(own)
            part.member.load += works[part] * len(own)
            self._routes.update(dict.fromkeys(own, _Route(mailbox, part.member, works[part])))
        for part, wave in waves.items():
            part.member.replica.submit(wave, part.caller)

    def cancel(self, mailbox: Mailbox[J]) -> None:
        by_member: dict[Member, list[J]] = {}
        for job in mailbox.unfinished:
            if route := self._routes.pop(job, None):
                route.member.load -= route.work
                by_member.setdefault(route.member, []).append(job)
        for member, jobs in by_member.items():
            member.replica.cancel(jobs)

    def receive(self, updates: list[Update[Any]]) -> None:
        for update in updates:
            if route := self._routes.get(update.job):
                route.mailbox.receive(update)
                if update.is_last:
                    route.member.load -= route.work
                    del self._routes[update.job]

    def lose(self, host: Host, error: CallError) -> None:
        jobs: list[Any] = [
            j for j, route in self._routes.items() if route.member.replica.host is host
        ]
        # An error each, since one that is raised keeps its call's frames.
        self.receive([Update(job, error=CallError(error.reason, error.detail)) for job in jobs])
