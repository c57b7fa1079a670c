"""Posts statuses to GitLab, where a status is a job in a pipeline.

Only a merge request's head pipeline decides whether it may merge. A status outside it holds nothing back, and one that
starts a pipeline can take the place of CI's. So a status joins the head pipeline, and starts one only where there is
no CI.

What it does depends on what the merge request's head has:

- A pipeline with jobs, of the branch, the merge request or its merged result: adds its job.
- No pipeline, in a project with no CI config and with Auto DevOps off: starts a pipeline for its job.
- No pipeline, in any other project: waits for one, so that its own never stands in for CI's.
- A pipeline that failed with no jobs, as after a YAML error: adds nothing, since that would hide the failure.
- A skipped pipeline: adds its job, but a pass as `skipped`.
- A fork's pipeline, which the token may not write to: adds nothing, until a maintainer runs a pipeline in the parent
  project.
"""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from pydantic import BaseModel

from orchestrator.forges.gitlab.rest_api import GitLabApi
from orchestrator.forges.http import RequestRejected
from orchestrator.forges.interface import Commit, ForgeNotFound, Status, Unauthorised
from workers.common.text import shorten

# GitLab has no state for an error. A cancelled job blames nobody, and still holds the merge back.
_STATES = {"pending": "pending", "success": "success", "failure": "failed", "error": "canceled"}
_UNFINISHED = ("pending", "running")
_MOST_TEXT = 255


class Pipeline(BaseModel):
    """A pipeline. Its `sha` is a merge commit if it tests the merged result."""

    id: int
    project_id: int
    sha: Commit
    ref: str
    status: str
    source: str


class MergeRequest(BaseModel):
    """What a status needs to know of a merge request. `head_pipeline` can be an earlier commit's."""

    iid: int
    state: str
    sha: Commit | None
    source_project_id: int | None
    target_project_id: int
    source_branch: str
    target_branch: str
    head_pipeline: Pipeline | None = None


class _Job(BaseModel):
    name: str
    status: str
    description: str | None = None
    allow_failure: bool = False

    @property
    def counts(self) -> bool:
        """Whether the job has a say in its pipeline's result."""
        return self.status != "skipped" and not (self.status == "manual" and self.allow_failure)


class Pipelines:
    """The pipelines of the project whose routes start with `project`."""

    def __init__(self, api: GitLabApi, project: str) -> None:
        self._api = api
        self._project = project

    def post(self, status: Status) -> None:
        """Puts the status in the head pipeline of each open merge request whose head is its commit."""
        numbers = sorted({*status.pipelines, status.number or 0} - {0})
        paths = [f"{self._project}/merge_requests/{number}" for number in numbers]
        refusals = []
        for request in [self._api.get(path, MergeRequest.model_validate) for path in paths]:
            try:
                self._post_to(request, status)
            except RequestRejected as error:  # the others still need theirs
                refusals.append(error)
            self._cancel_leftovers(request, status)
        if refusals:
            raise refusals[0]

    def _post_to(self, request: MergeRequest, status: Status) -> None:
        pipeline, is_fork = request.head_pipeline, request.source_project_id != request.target_project_id
        if pipeline and pipeline.ref == f"refs/merge-requests/{request.iid}/train":
            return  # it is being merged
        try:
            if pipeline and self._is_for(pipeline, status.commit):
                self._join(pipeline, status)
            elif request.state != "opened" or request.sha != status.commit:
                return
            elif is_fork or self._has_ci(request):
                raise RequestRejected(
                    f"it waits for CI or Auto DevOps to start a pipeline for the head of !{request.iid}"
                )
            else:
                self._write(self._project, status.commit, {"ref": request.source_branch}, status, _STATES[status.state])
        except (Unauthorised, ForgeNotFound) as error:
            if pipeline and pipeline.project_id != request.target_project_id:
                raise RequestRejected(
                    f"the pipeline of !{request.iid} is the fork's; it gets a status once one runs in this project"
                ) from error
            raise

    def _is_for(self, pipeline: Pipeline, commit: str) -> bool:
        if pipeline.sha == commit or not (pipeline.source == "merge_request_event" and pipeline.ref.endswith("/merge")):
            return pipeline.sha == commit
        path = f"projects/{pipeline.project_id}/repository/commits/{pipeline.sha}"
        return self._api.get(path, lambda merged: list(merged["parent_ids"]))[1:] == [commit]

    def _has_ci(self, request: MergeRequest) -> bool:
        """Whether GitLab may yet start a pipeline. The target counts too, so that deleting the file is no way round."""
        project = self._api.get(self._project, dict[str, Any])
        if project.get("builds_access_level") == "disabled":
            return False
        if project.get("auto_devops_enabled") or project.get("ci_config_path"):
            return True
        for ref in (request.sha, request.target_branch):
            with suppress(ForgeNotFound):
                self._api.call("GET", f"{self._project}/repository/files/.gitlab-ci.yml?{urlencode({'ref': ref})}")
                return True
        return False

    def _jobs(self, pipeline: Pipeline) -> list[_Job]:
        query = urlencode({"pipeline_id": pipeline.id, "ref": pipeline.ref, "per_page": 100})
        path = f"projects/{pipeline.project_id}/repository/commits/{pipeline.sha}/statuses?{query}"
        # An older GitLab ignores the filter by pipeline.
        jobs = self._api.get_all(path, lambda job: (job.get("pipeline_id", pipeline.id), _Job.model_validate(job)))
        return [job for owner, job in jobs if owner == pipeline.id]

    def _join(self, pipeline: Pipeline, status: Status) -> None:
        jobs, state = self._jobs(pipeline), _STATES[status.state]
        ours = next((job for job in jobs if job.name == status.name), None)
        # GitLab works a pipeline's result out from its jobs, so ours alone would turn a broken or skipped one green.
        is_alone = pipeline.source != "external" and not any(job.counts for job in jobs if job.name != status.name)
        if is_alone and not ours and pipeline.status != "skipped":
            raise RequestRejected(f"pipeline {pipeline.id} has no jobs, and a status there would hide that")
        if is_alone and state == "success":
            state = "skipped"
        if ours and (ours.status, ours.description) == (state, _description(status)):
            return
        if ours and state == "pending" and ours.status in _UNFINISHED:
            # GitLab refuses a state that the job has or had. Only the step to `running` can change the text, and a
            # running job cannot be skipped.
            if ours.status == "running" or is_alone:
                return
            state = "running"
        self._write_in(pipeline, status, state)

    def _cancel_leftovers(self, request: MergeRequest, status: Status) -> None:
        """Ends our job in the pipelines that a newer one has replaced, which would otherwise run for ever."""
        if not (head := request.head_pipeline):
            return
        path = f"{self._project}/merge_requests/{request.iid}/pipelines?per_page=20"
        others = [own for number, own in status.pipelines.items() if number != request.iid]
        for pipeline in self._api.get(path, lambda listed: list(map(Pipeline.model_validate, listed))):
            if pipeline.status not in _UNFINISHED or pipeline.id >= head.id or pipeline.id in others:
                continue
            with suppress(Unauthorised, ForgeNotFound):
                if any(job.name == status.name and job.status in _UNFINISHED for job in self._jobs(pipeline)):
                    self._write_in(pipeline, status.model_copy(update={"description": "Replaced"}), "canceled")

    def _write_in(self, pipeline: Pipeline, status: Status, state: str) -> None:
        place = {"pipeline_id": pipeline.id, "ref": pipeline.ref}
        self._write(f"projects/{pipeline.project_id}", pipeline.sha, place, status, state)

    def _write(self, project: str, commit: str, place: dict[str, Any], status: Status, state: str) -> None:
        body = place | {"state": state, "name": status.name, "description": _description(status)}
        if status.link and len(status.link) <= _MOST_TEXT:
            body["target_url"] = status.link
        self._api.call("POST", f"{project}/statuses/{commit}", body)


def _description(status: Status) -> str:
    return shorten(" ".join(status.description.split()), _MOST_TEXT)
