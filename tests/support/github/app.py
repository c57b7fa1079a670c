"""A GitHub App on the stand-in: its key, its installation, its tokens and its check runs."""

import base64
import json
import secrets
from dataclasses import dataclass
from functools import cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.github.limits import Refusal
from tests.support.github.shapes import REPOSITORY_ID, timestamp

CONCLUSIONS = ("action_required", "cancelled", "failure", "neutral", "success", "skipped", "timed_out")
LONGEST_IN_ACTION = {"label": 20, "description": 40, "identifier": 20}
LONGEST_SUMMARY = 65_535  # Reported: in bytes.
LEVELS = (None, "read", "write")


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def pem_of(key, encryption=None):
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, layout, encryption or serialization.NoEncryption()).decode()


@dataclass
class Grant:
    """What an installation token may do. `repository_ids` is None if it reaches all of the installation's."""

    expires: float
    permissions: dict
    repository_ids: list | None

    def allows(self, permission, level):
        return LEVELS.index(self.permissions.get(permission)) >= LEVELS.index(level)


def _decoded(part):
    return base64.urlsafe_b64decode(part + "==")


class App:
    id, client_id, slug, login = 40_417, "Iv23liRack0000000001", "phone-lab", "phone-lab[bot]"

    def __init__(self, site):
        self._site = site
        self.installation = 9_100_001  # None: not installed
        self.permissions = {"checks": "write", "pull_requests": "write", "contents": "write", "metadata": "read"}
        self.grants, self.check_runs = {}, []

    @property
    def pem(self):
        return pem_of(private_key("the App's"))

    def grant_of(self, token):
        grant = self.grants.get(token)
        return grant if grant and self._site.clock() < grant.expires else None

    def verify(self, token):
        """Checks a JWT by hand, so that no fault of the client's library is shared. Reported: the messages."""
        try:
            header, claims, signature = token.split(".")
            told, signed = json.loads(_decoded(claims)), f"{header}.{claims}".encode()
            if str(told["iss"]) not in (str(self.id), self.client_id):
                raise Refusal(404, "Integration not found")
            assert json.loads(_decoded(header))["alg"] == "RS256"
            private_key("the App's").public_key().verify(
                _decoded(signature), signed, padding.PKCS1v15(), hashes.SHA256()
            )
        except (ValueError, InvalidSignature):
            raise Refusal(401, "A JSON web token could not be decoded") from None
        now = self._site.clock()
        if not (isinstance(told["iat"], int) and told["iat"] <= now < told["exp"] <= now + 600):
            raise Refusal(401, "The claims 'iat' and 'exp' do not fit the present time")

    def describe(self):
        return {"id": self.id, "client_id": self.client_id, "slug": self.slug, "name": "Phone Lab"}

    def describe_installation(self):
        return {"id": self.installation, "app_id": self.id, "app_slug": self.slug, "permissions": self.permissions}

    def new_token(self, asked):
        whole, wanted = Grant(0, self.permissions, None), asked.get("permissions", self.permissions)
        if not all(whole.allows(*one) for one in wanted.items()):
            raise Refusal(422, "The permissions requested are not granted to this installation.")
        if set(asked.get("repository_ids", ())) - {REPOSITORY_ID}:
            raise Refusal(422, "There is at least one repository that is not accessible to the installation.")
        token = f"ghs_{secrets.token_hex(18)}"
        self.grants[token] = grant = Grant(int(self._site.clock()) + 3600, dict(wanted), asked.get("repository_ids"))
        return {"token": token, "expires_at": timestamp(grant.expires), "permissions": wanted}

    def write_check_run(self, run, fields):
        """Creates a check run if `run` is None."""
        output, actions = fields.get("output", {}), fields.get("actions", [])
        faults = {
            "a null": None in fields.values(),
            "output": output and not (output.get("title") and 0 < len(output["summary"].encode()) <= LONGEST_SUMMARY),
            "conclusion": fields.get("status") == "completed" and fields.get("conclusion") not in CONCLUSIONS,
            "actions": any(len(one[name]) > most for one in actions for name, most in LONGEST_IN_ACTION.items()),
            # Reported: this has no effect, or leaves the check run in two states at once.
            "a completed state": run and run["conclusion"] not in (None, fields.get("conclusion")),
        }
        if wrong := [name for name, is_wrong in faults.items() if is_wrong]:
            self._site.violations.append(f"a check run is wrong in: {wrong}")
            raise Refusal(422, "Invalid request.")
        if run is None:
            if self._site.git.commit(fields["head_sha"]) != fields["head_sha"]:
                raise Refusal(422, f"No commit found for SHA: {fields['head_sha']}")
            run = {"id": next(self._site.ids), "status": "queued", "conclusion": None, "app": self.describe()}
            self.check_runs.append(run)
        run |= fields
        self._site.announce("check_run", self.login, {"action": "created", "check_run": run})
        return run

    def runs_of(self, sha, name=None):
        return [run for run in self.check_runs if run["head_sha"] == sha and name in (None, run["name"])]

    def press(self, run, user, button):
        """`button` is "run" or "suite" for GitHub's own, or else the identifier of one of the check run's."""
        with self._site.acting():
            if button == "suite":
                payload = {"action": "rerequested", "check_suite": {"head_sha": run["head_sha"], "app": run["app"]}}
            elif button == "run":
                payload = {"action": "rerequested", "check_run": run}
            else:
                payload = {"action": "requested_action", "check_run": run, "requested_action": {"identifier": button}}
            self._site.announce("check_suite" if button == "suite" else "check_run", user, payload)
