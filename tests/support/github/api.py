"""The REST API."""

import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from urllib.parse import unquote, urlencode

from tests.support.github.limits import Refusal, anonymous_headers
from tests.support.github.shapes import BOT, ENTERPRISE_VERSION, REPOSITORY_ID, grants

VERSIONS = ("2022-11-28", "2026-03-10")  # the first is the default, and all that this Enterprise Server knows
GONE_IN_2026 = ("assignee", "merge_commit_sha")
STATES = ("error", "failure", "pending", "success")
STATUSES_A_CONTEXT = 1000
LONGEST_COMMENT = 65_536  # Reported.
LONGEST_IN_STATUS = {"description": 140, "context": 255}  # Reported: the first. Assumed: the second.
MONTH = 30 * 86_400

ROUTES = [
    ("GET", r"", "_repository"),
    ("GET", r"/pulls", "_pulls"),
    ("GET", r"/pulls/(\d+)", "_pull"),
    ("GET", r"/issues/(\d+)/comments", "_comments"),
    ("POST", r"/issues/(\d+)/comments", "_add_comment"),
    ("PATCH", r"/issues/comments/(\d+)", "_edit_comment"),
    ("POST", r"/statuses/([^/]+)", "_add_status"),
    ("GET", r"/collaborators/([^/]+)/permission", "_permission"),
    ("GET", r"/git/matching-refs/(.+)", "_matching_refs"),
    ("GET", r"/commits/([0-9a-f]{40})/check-runs", "_check_runs"),
    ("POST", r"/check-runs", "_add_check_run"),
    ("PATCH", r"/check-runs/(\d+)", "_edit_check_run"),
]
APP_PATH = re.compile(r"/app|/app/installations/(\d+)/access_tokens|/repos/([^/]+/[^/]+)/installation")
# What an installation's token needs for each route, besides Metadata.
NEEDS = {
    **dict.fromkeys(("_pulls", "_pull", "_comments"), ("pull_requests", "read")),
    **dict.fromkeys(("_add_comment", "_edit_comment"), ("pull_requests", "write")),
    **dict.fromkeys(("_add_check_run", "_edit_check_run"), ("checks", "write")),
    "_check_runs": ("checks", "read"),
    "_matching_refs": ("contents", "read"),
    "_add_status": ("statuses", "write"),
    "_user": ("no App has this", "read"),
}


@dataclass
class Call:
    """An entry of `GitHub.requests`."""

    time: float
    method: str
    path: str  # without the query, and without /api/v3
    query: dict
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    company: int = field(repr=False)  # other requests under way on its arrival
    status: int | None = None  # also of a reply that was lost
    lost: bool = False

    def __str__(self):
        return f"{self.method} {self.path}"


def _invalid(resource, name, message):
    error = {"resource": resource, "code": "custom", "field": name, "message": message}
    return Refusal(422, "Validation Failed", errors=[error])


def _found(item):
    if not item:
        raise Refusal(404, "Not Found")
    return item


class Exchange:
    """One request and its answer, under the site's lock."""

    def __init__(self, site, call):
        self._site, self._shapes, self._call = site, site.shapes, call
        self._headers, self._below = {}, ""
        self._version = call.headers.get("X-GitHub-Api-Version", VERSIONS[0])
        self._authenticated = self._admitted = False
        self._actor = BOT

    def answer(self):
        """Returns status, headers and body."""
        site, call = self._site, self._call
        if not call.headers.get("User-Agent", "").strip():
            site.violations.append(f"{call}: no User-Agent")
            return 403, {"content-type": "text/html"}, b"Request forbidden: it needs a User-Agent header.\r\n"
        try:
            status, document = self._perform()
        except Refusal as refusal:
            status, document = refusal.status, refusal.document
            self._headers |= refusal.headers
        body = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
        headers = {"content-type": "application/json; charset=utf-8", "x-github-media-type": "github.v3; format=json"}
        headers |= self._headers
        if status in (200, 201):
            tag = f'"{hashlib.sha256(body).hexdigest()}"'  # of this page alone
            headers["etag"] = f"W/{tag}"
            known = {part.strip().removeprefix("W/") for part in call.headers.get("If-None-Match", "").split(",")}
            if call.method in ("GET", "HEAD") and tag in known:
                status, headers, body = 304, {"etag": tag}, b""
        if self._admitted and status != 304:
            site.limits.charge()
        return status, headers | self._common_headers(), body

    def _common_headers(self):
        site = self._site
        headers = site.limits.headers() if self._authenticated else anonymous_headers(self._call.time)
        if not site.enterprise:
            return headers
        # Enterprise Server has no rate limits by default, so a client cannot count on these headers.
        return {"x-github-enterprise-version": ENTERPRISE_VERSION} | (headers if site.limits.exhausted else {})

    def _perform(self):
        site, call = self._site, self._call
        if found := APP_PATH.fullmatch(call.path):
            return self._as_app(*found.groups())
        name, route, arguments = self._route()
        if credentials := call.headers.get("Authorization"):
            scheme, _, token = credentials.partition(" ")
            grant = site.app.grant_of(token)
            if scheme.lower() not in ("bearer", "token") or not (grant or token == site.token):
                raise Refusal(401, "Bad credentials")
            if grant and not grant.allows(*NEEDS.get(route, ("metadata", "read"))):
                raise Refusal(403, "Resource not accessible by integration")
            self._actor = site.app.login if grant else BOT
            self._authenticated = True
            site.limits.admit(call, route)
            self._admitted = True
        if self._version not in (VERSIONS[:1] if site.enterprise else VERSIONS):
            reason = f'The version in the "X-GitHub-Api-Version" header, "{self._version}", is not a supported version.'
            raise Refusal(400, "Bad Request", errors=reason)
        self._headers["x-github-api-version-selected"] = self._version
        _found(route)
        if name is not None:
            _found(self._authenticated and site.role(BOT))  # a private repository does not admit that it exists
            if name in site.former_names:
                url = self._url(call.query)
                # Reported: writes get 307, with the same message.
                status = 301 if call.method in ("GET", "HEAD") else 307
                raise Refusal(status, "Moved Permanently", {"location": url}, url=url)
            _found(name in (site.full_name.lower(), REPOSITORY_ID))
        for index, (method, pattern, refusal) in enumerate(site.refusals):
            if method == call.method and re.search(pattern, call.path):
                del site.refusals[index]
                raise refusal
        for method, pattern in site.replies_to_lose:
            if method == call.method and re.search(pattern, call.path):
                site.replies_to_lose.remove((method, pattern))
                call.lost = True
                break
        return 201 if call.method == "POST" else 200, getattr(self, route)(*arguments)

    def _as_app(self, installation, name):
        site, app = self._site, self._site.app
        app.verify(self._call.headers.get("Authorization", "").removeprefix("Bearer "))
        if installation:
            _found(int(installation) == app.installation and self._call.method == "POST")
            return 201, app.new_token(json.loads(self._call.body or "{}"))
        if name:
            _found(app.installation and name.lower() in {site.full_name.lower(), *site.former_names})
            return 200, app.describe_installation()
        return 200, app.describe()

    def _route(self):
        """The repository's name or id, the method that answers, and its arguments."""
        path, verb = self._call.path, "GET" if self._call.method == "HEAD" else self._call.method
        if (verb, path) == ("GET", "/user"):
            return None, "_user", ()
        if start := re.fullmatch(r"/(?:repos/([^/]+/[^/]+)|repositories/(\d+))(/.*|)", path):
            name, self._below = start[1].lower() if start[1] else int(start[2]), start[3]
            for method, pattern, route in ROUTES:
                if method == verb and (match := re.fullmatch(pattern, self._below)):
                    return name, route, [unquote(part) for part in match.groups()]
        return None, None, ()

    # Routes

    def _user(self):
        if not self._authenticated:
            raise Refusal(401, "Requires authentication")
        return self._shapes.user(BOT) | {"name": None, "email": None, "company": None, "public_repos": 0}

    def _repository(self):
        return self._shapes.repository() | {"permissions": grants(self._site.role(BOT)), "subscribers_count": 3}

    def _pulls(self):
        site, query, now = self._site, self._call.query, self._call.time
        keys = {
            "created": lambda pull: pull.created,
            "updated": lambda pull: pull.updated,
            "popularity": lambda pull: len(site.thread(pull.number)),
            "long-running": lambda pull: pull.created,
        }
        state = self._choice("state", ("open", "closed", "all"), "open")
        sort = self._choice("sort", keys, "created")
        direction = self._choice("direction", ("asc", "desc"), "desc" if sort == "created" else "asc")
        pulls = [
            pull
            for pull in site.pulls.values()
            if state in ("all", pull.state)
            and query.get("base") in (None, pull.base)
            and query.get("head") in (None, f"{pull.user if pull.fork else site.owner}:{pull.branch}")
            and (sort != "long-running" or pull.created < now - MONTH < pull.updated)
        ]
        pulls.sort(key=lambda pull: (keys[sort](pull), pull.number), reverse=direction == "desc")
        return [self._versioned(self._shapes.listed_pull(pull)) for pull in self._page(pulls)]

    def _pull(self, number):
        return self._versioned(self._shapes.pull(_found(self._site.pulls.get(int(number)))))

    def _comments(self, number):
        comments = self._site.thread(_found(self._site.pulls.get(int(number))).number)
        if "since" in self._call.query:
            try:
                since = datetime.fromisoformat(self._call.query["since"])
            except ValueError:
                raise Refusal(422, "The since parameter needs to be in ISO 8601 format: YYYY-MM-DDTHH:MM:SSZ") from None
            after = since.replace(tzinfo=since.tzinfo or UTC).timestamp()
            comments = [comment for comment in comments if comment.updated > after]
        return [self._shapes.comment(comment) for comment in self._page(comments)]

    def _add_comment(self, number):
        site = self._site
        pull = _found(site.pulls.get(int(number)))
        document = self._shapes.comment(
            site.comments_by_id[site.comment(pull.number, self._actor, self._comment_body())]
        )
        self._headers["location"] = document["url"]
        return document

    def _edit_comment(self, comment_id):
        comment = _found(self._site.comments_by_id.get(int(comment_id)))
        if comment.user != self._actor and not self._may_push():
            raise Refusal(403, "Must have write access to edit the comments of others.")
        self._site.edit_comment(comment.id, self._actor, self._comment_body())
        return self._shapes.comment(comment)

    def _add_status(self, sha):
        site = self._site
        _found(self._may_push())
        fields = self._fields("state", description=None, target_url=None, context="default")
        if not re.fullmatch(r"[0-9a-f]{40}", sha):  # Reported, as are the checks for Unicode and of the URL.
            raise _invalid("Status", "sha", "sha must be a 40 character SHA1")
        if sha not in site.statuses_by_sha and site.git.commit(sha) != sha:
            raise Refusal(422, f"No commit found for SHA: {sha}")
        if fields["state"] not in STATES:
            raise _invalid("Status", "state", "state is not included in the list")
        for name, most in LONGEST_IN_STATUS.items():
            self._check_length("Status", name, fields[name] or "", most)
        if max(fields["description"] or " ") > "\uffff":
            raise _invalid("Status", "description", "description doesn't accept 4-byte Unicode")
        if fields["target_url"] and not fields["target_url"].startswith(("http://", "https://")):
            raise _invalid("Status", "target_url", "target_url must use http(s) scheme")
        statuses = site.statuses_by_sha.setdefault(sha, [])
        if sum(status["context"].lower() == fields["context"].lower() for status in statuses) >= STATUSES_A_CONTEXT:
            reason = "Validation failed: This SHA and context has reached the maximum number of statuses."
            raise Refusal(422, "Validation Failed", errors=reason)
        statuses.append(self._shapes.status(next(site.ids), sha, fields))
        self._headers["location"] = statuses[-1]["url"]
        return statuses[-1]

    def _permission(self, login):
        if not self._may_push():  # Reported.
            raise Refusal(403, "Must have push access to view collaborator permission.")
        # Every well-formed login exists, but for that of deleted accounts. Assumed: an outsider's role is empty.
        if login == "ghost" or not re.fullmatch(r"[\w-]{1,39}(\[bot\])?", login, re.ASCII):
            raise Refusal(404, f"{login} is not a user")
        role = self._site.role(login) or ""
        may = grants(role)
        legacy = "admin" if may["admin"] else "write" if may["push"] else "read" if may["pull"] else "none"
        user = self._shapes.user(login) | {"permissions": may, "role_name": role}
        return {"permission": legacy, "role_name": role, "user": user}

    def _matching_refs(self, start):
        found = {ref: sha for ref, sha in self._site.git.refs().items() if ref.startswith(f"refs/{start}")}
        return [{"ref": ref, "object": {"type": "commit", "sha": sha}} for ref, sha in found.items()]

    def _check_runs(self, sha):
        query = self._call.query
        runs = self._site.app.runs_of(sha, query.get("check_name"))[::-1]
        runs = [run for run in runs if query.get("app_id") in (None, str(run["app"]["id"]))]
        return {"total_count": len(runs), "check_runs": self._page(runs)}

    def _add_check_run(self):
        return self._write_check_run(None)

    def _edit_check_run(self, number):
        [run] = _found([run for run in self._site.app.check_runs if run["id"] == int(number)])
        return self._write_check_run(run)

    # Their parts

    def _write_check_run(self, run):
        if self._actor == BOT or (run and run["app"]["id"] != self._site.app.id):
            raise Refusal(403, "Only the App that a check run belongs to can write it.")
        return self._site.app.write_check_run(run, json.loads(self._call.body))

    def _may_push(self):
        return grants(self._site.role(BOT))["push"]

    def _versioned(self, pull):
        return {name: value for name, value in pull.items() if self._version == VERSIONS[0] or name not in GONE_IN_2026}

    def _choice(self, name, allowed, default):
        value = self._call.query.get(name, default)
        if value not in allowed:
            raise Refusal(422, "Validation Failed", errors=[{"resource": "Issue", "field": name, "code": "invalid"}])
        return value

    def _fields(self, required, **defaults):
        """The body's strings. Only those whose default is None may be null."""
        try:
            document = json.loads(self._call.body.decode() or "{}")
            json.dumps(document, ensure_ascii=False).encode()  # Assumed: half a surrogate pair is refused.
        except ValueError:
            raise Refusal(400, "Problems parsing JSON") from None
        if not isinstance(document, dict):
            raise Refusal(400, "Body should be a JSON object")
        if required not in document:
            raise Refusal(422, f'Invalid request.\n\n"{required}" wasn\'t supplied.')
        fields = {name: document.get(name, defaults.get(name)) for name in (required, *defaults)}
        for name, value in fields.items():
            if not isinstance(value, str) and (value is not None or defaults.get(name, "") is not None):
                raise Refusal(422, f"Invalid request.\n\nFor 'properties/{name}', {json.dumps(value)} is not a string.")
        return fields

    def _comment_body(self):
        body = self._fields("body")["body"]
        if not body.strip():
            raise _invalid("IssueComment", "body", "body cannot be blank")
        self._check_length("IssueComment", "body", body, LONGEST_COMMENT)
        return body

    def _check_length(self, resource, name, text, most):
        if len(text) > most:
            self._site.violations.append(f"{self._call}: a {name} of {len(text)} characters, over the limit of {most}")
            raise _invalid(resource, name, f"{name} is too long (maximum is {most} characters)")

    def _url(self, query):
        url = f"{self._site.api_url}/repositories/{REPOSITORY_ID}{self._below}"
        return f"{url}?{urlencode(query)}" if query else url

    def _page(self, items):
        query = self._call.query

        def number(name, default):
            return (query.get(name, "").isdecimal() and int(query[name])) or default

        size, page = min(number("per_page", 30), 100), number("page", 1)
        last = max(1, math.ceil(len(items) / size))
        pages = {"prev": page - 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        pages |= {"first": 1} if page > 1 else {}
        if pages:
            links = (f'<{self._url(query | {"page": to})}>; rel="{name}"' for name, to in pages.items())
            self._headers["link"] = ", ".join(links)
        return items[(page - 1) * size : page * size]
