"""GitLab's REST API, and git over HTTP."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote, urlencode

from tests.support.github.server import NO_PAGE, TEXT, Handler
from tests.support.gitlab.pipelines import Refusal
from tests.support.gitlab.site import BOT, FORK_ID, PROJECT_ID, USER_IDS

_MOST_ON_A_PAGE = 2  # so that short lists need paging
_REQUEST, _SHA = r"/merge_requests/(\d+)", "([0-9a-f]{40})"


class GitLabHandler(Handler):
    def do_GET(self):
        site, body = self.server.site, self._read_body()
        path, _, query = self.path.partition("?")
        if path.startswith(git := f"/lab/{site.full_name}.git/"):
            refused = 401, TEXT | {"www-authenticate": 'Basic realm="GitLab"'}, b"HTTP Basic: Access denied\n"
            is_known = self._has_token(site.token)
            answer = (
                site.git.serve(self.command, path.removeprefix(git), query, self.headers, body) if is_known else refused
            )
        elif site.clock() < site.limited_until:
            answer = 429, TEXT | {"RateLimit-Reset": int(site.limited_until)}, b"Retry later\n"
        elif path.startswith("/lab/api/v4/"):
            with site.lock:
                call = Call(site, self.command, path, dict(parse_qsl(query)), json.loads(body or "{}"))
                answer = call.answer(self.headers.get("PRIVATE-TOKEN"))
        else:
            answer = NO_PAGE
        self._reply(*answer)

    do_POST = do_PUT = do_GET


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _pipeline(pipeline):
    fields = {name: getattr(pipeline, name) for name in ("id", "project_id", "sha", "ref", "source", "status")}
    return fields | dict.fromkeys(("created_at", "updated_at"), _time(pipeline.created))


def _request(request):
    return {
        "id": 900 + request.iid,
        "iid": request.iid,
        "state": request.state,
        "draft": request.draft,
        "sha": request.sha,
        "source_project_id": request.project_id,
        "target_project_id": PROJECT_ID,
        "source_branch": request.branch,
        "target_branch": request.target,
        "labels": request.labels,
        "updated_at": _time(request.updated),
        "user_notes_count": sum(not note["system"] for note in request.notes.values()),
    }


def _found(value, what):
    if not value:
        raise Refusal(404, f"404 {what} Not Found")
    return value


class Call:
    """One request. The fork is public, and the token has no role there."""

    def __init__(self, site, method, path, query, body):
        self.site, self.method, self.path, self.query, self.body = site, method, path, query, body
        self.headers, self.project_id = {"content-type": "application/json"}, None

    def answer(self, token):
        try:
            status, said = 201 if self.method == "POST" else 200, self._route(token)
        except Refusal as refusal:
            status, said = refusal.status, refusal.message
        return status, self.headers, json.dumps({"message": said} if isinstance(said, str) else said).encode()

    def _route(self, token):
        site, path = self.site, self.path.removeprefix("/lab/api/v4")
        if token != site.token:
            raise Refusal(401, "401 Unauthorized")
        if self.method != "GET" and site.scope != "api":
            raise Refusal(403, {"error": "insufficient_scope", "error_description": "The token needs more rights."})
        if path == "/user":
            return {"id": USER_IDS[BOT], "username": BOT}
        name, rest = _found(re.fullmatch("/projects/([^/]+)(.*)", path), "Route").groups()
        ids = {quote(site.full_name, safe=""): PROJECT_ID, str(PROJECT_ID): PROJECT_ID, str(FORK_ID): FORK_ID}
        self.project_id = _found(ids.get(name), "Project")
        for route, handle in {
            "GET ": lambda: {"id": PROJECT_ID, **site.settings},
            r"GET /members/all/(\d+)": self._member,
            "GET /merge_requests": self._requests,
            f"GET {_REQUEST}": self._one_request,
            f"GET {_REQUEST}/notes": self._notes,
            f"POST {_REQUEST}/notes": lambda iid: site.add_note(self._find(iid), BOT, self.body["body"]),
            rf"PUT {_REQUEST}/notes/(\d+)": self._edit_note,
            f"GET {_REQUEST}/pipelines": lambda iid: list(map(_pipeline, site.pipelines_of(self._find(iid)))),
            "GET /pipelines": lambda: self._page(self._recent(map(_pipeline, self._pipelines()))),
            f"GET /repository/commits/{_SHA}": lambda sha: {
                "parent_ids": _found(site.merged_results.get(sha), "Commit")
            },
            f"GET /repository/commits/{_SHA}/statuses": self._statuses,
            "GET /repository/files/(.+)": lambda file: _found(site.has_file(self.query["ref"], file), "File") and {},
            f"POST /statuses/{_SHA}": self._add_status,
        }.items():
            if match := re.fullmatch(route, f"{self.method} {rest}"):
                return handle(*match.groups())
        raise Refusal(404, {"error": "404 Not Found"})

    def _page(self, items):
        """Its links name the server's public address, which is not the one that was called."""
        page = int(self.query.get("page", 1))
        if len(items) > page * _MOST_ON_A_PAGE:
            following = urlencode(self.query | {"page": page + 1})
            self.headers["link"] = f'<https://gitlab.invalid{self.path}?{following}>; rel="next"'
        return items[(page - 1) * _MOST_ON_A_PAGE :][:_MOST_ON_A_PAGE]

    def _recent(self, items):
        after = datetime.fromisoformat(self.query.get("updated_after", _time(0)))
        recent = [one for one in items if datetime.fromisoformat(one["updated_at"]) >= after]
        return sorted(recent, key=lambda one: one[self.query.get("order_by", "id")], reverse=True)

    def _member(self, user_id):
        roles = {USER_IDS[name]: role for name, role in self.site.roles.items()}
        return {"access_level": _found(roles.get(int(user_id)), "Member"), "state": "active"}

    def _find(self, iid):
        return _found(self.site.requests.get(int(iid)), "Merge Request")

    def _requests(self):
        listed = [_request(one) for one in self.site.requests.values() if self.query.get("state") in (None, one.state)]
        return self._page(self._recent(listed))

    def _one_request(self, iid):
        request = self._find(iid)
        return _request(request) | {"head_pipeline": request.head_pipeline and _pipeline(request.head_pipeline)}

    def _notes(self, iid):
        return self._page(list(self._find(iid).notes.values())[:: 1 if self.query.get("sort") == "asc" else -1])

    def _edit_note(self, iid, note_id):
        return self.site.write_note(_found(self._find(iid).notes.get(int(note_id)), "Note"), self.body["body"])

    def _pipelines(self, **wanted):
        wanted = {name: str(value) for name, value in (wanted | {"project_id": self.project_id}).items() if value}
        return [one for one in self.site.pipelines if all(str(getattr(one, key)) == wanted[key] for key in wanted)]

    def _statuses(self, sha):
        """As before GitLab 17, `pipeline_id` filters nothing."""
        pipelines = self._pipelines(sha=sha, ref=self.query.get("ref"))
        return self._page([job | {"pipeline_id": one.id} for one in pipelines for job in one.jobs.values()])

    def _add_status(self, sha):
        site, body = self.site, self.body
        if "state" not in body:
            raise Refusal(400, {"error": "state is missing"})
        if self.project_id != PROJECT_ID or site.roles[BOT] < 30:
            raise Refusal(403, "403 Forbidden")
        _found(site.git.commit(sha) or sha in site.merged_results, "Commit")
        matching = self._pipelines(sha=sha, ref=body.get("ref"), id=body.get("pipeline_id"))
        if body.get("pipeline_id"):
            _found(matching, "Pipeline for pipeline_id, sha and ref")
        if not matching:
            matching = [
                site.new_pipeline(PROJECT_ID, sha, _found(body.get("ref"), "References for commit"), "external")
            ]
        if long := [name for name in ("description", "target_url") if len(body.get(name, "")) > 255]:
            raise Refusal(400, {"message": {long[0]: ["is too long (maximum is 255 characters)"]}})
        return matching[0].add_status(body["name"], body["state"], body.get("description"))
