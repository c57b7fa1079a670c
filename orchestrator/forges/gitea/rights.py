"""Learns whether a user may push to a Gitea repository. No one call says so.

The call for a user's rights is for the repository's admins, and leaves out what a team may do in each unit. The list of
assignees is exact for a user's repository, but an organisation's also has the members of teams that only read.

So in an organisation's repository, a command counts only if it is from:

- an owner of the organisation;
- a member of a team that may write code, if the token's user is in that team too or owns the organisation;
- a collaborator who may write, if the token's user is an admin of the repository.
"""

from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote

from orchestrator.forges.http import RequestRejected
from orchestrator.forges.interface import ForgeNotFound, RightsUnknown, Unauthorised
from orchestrator.forges.rest import RestApi
from orchestrator.store.tables import Json

_WRITES = ("write", "admin", "owner")


class Rights:
    """The users' rights in the repository whose routes start with `repo`."""

    def __init__(self, api: RestApi, repo: str) -> None:
        self._api = api
        self._repo = repo

    def teams(self) -> list[Json] | None:
        """Returns the repository's teams, or None if a user owns it."""
        try:
            return self._api.get_all(f"{self._repo}/teams", dict)
        except RequestRejected:
            return None

    def may_write(self, user: str) -> bool:
        if user not in self._api.get_all(f"{self._repo}/assignees", lambda one: one["login"]):
            return False
        if (teams := self.teams()) is None:
            return True
        is_hidden = False
        for proof in self._proofs(user, teams):
            try:
                if proof():
                    return True
            except (Unauthorised, ForgeNotFound):
                is_hidden = True
        if is_hidden:
            raise RightsUnknown(
                f"Gitea does not tell the token whether {user} may write; put the token's user in a team with {user}"
                " that may write, or make it an owner of the organisation"
            )
        return False

    def _proofs(self, user: str, teams: list[Json]) -> Iterator[Callable[[], bool]]:
        """Yields the calls that can show that a user may write in an organisation's repository."""
        api, name = self._api, quote(user, safe="")
        yield partial(
            api.get, f"{self._repo}/collaborators/{name}/permission", lambda one: one["permission"] in _WRITES
        )
        owner = api.get(self._repo, lambda repo: quote(repo["owner"]["login"], safe=""))
        yield partial(api.get, f"users/{name}/orgs/{owner}/permissions", lambda one: one["is_owner"] is True)
        with api.reading():
            writing = [
                int(team["id"])
                for team in teams
                if team["permission"] != "owner" and (team["units_map"] or {}).get("repo.code") in _WRITES
            ]
        for team in writing:
            yield partial(self._is_member, name, team)

    def _is_member(self, name: str, team: int) -> bool:
        """Asks about the one user, because the list of members is cut into pages with no link to the next."""
        self._api.call("GET", f"teams/{team}")  # a team that the token may not see gives 404 too
        try:
            self._api.call("GET", f"teams/{team}/members/{name}")
        except ForgeNotFound:
            return False
        return True
