"""The service's client: it manages uploads, and runs the jobs of `occam run --server`."""

import json
import os
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx2

from occam.errors import InputError, OccamError, check_schema
from occam.jobs.batch import REMOTE_JOBS
from occam.jobs.job_file import BatchJob
from occam.jobs.spec import UPLOAD, Names
from occam.jobs.submission import (
    JobFailure,
    OnStep,
    Step,
    StoppedError,
    with_names,
    write_with_names,
)
from occam.result import RESULT_FILE, SCHEMA
from occam.service.settings import TOKEN_SETTING
from occam.service.uploads import is_upload_id, upload_id
from occam.store.files import write_received

_TIMEOUT = httpx2.Timeout(60, connect=5)
_PATIENCE_SECONDS = 120  # a server that restarts takes its jobs up again
_RETRY_SECONDS = 2.0
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 2.0
_QUEUE_IS_FULL = 429
_GATEWAY_ERRORS = (502, 503, 504)


class ServiceClient:
    """A connection to the `occam serve` at `url`, whose token is in `OCCAM_TOKEN`.

    It lists, adds and deletes uploads, and is a batch's backend. A refusal raises `InputError`.
    Several threads may share it. Once `stop` is set, whatever waits raises `StoppedError`.
    """

    concurrency = REMOTE_JOBS

    def __init__(self, url: str, stop: threading.Event | None = None) -> None:
        self._stop, self._uploading = stop or threading.Event(), threading.Lock()
        self._drawing = threading.Lock()  # matplotlib's settings are global
        self._uploads: dict[str, str | OccamError] = {}
        self._silent_since: float | None = None
        token = os.environ.get(TOKEN_SETTING, "").strip()
        headers = {b"Authorization": b"Bearer " + os.fsencode(token)} if token else {}
        self._place = f"--server {url}" if stop else url  # only a batch has the flag
        with ExitStack() as on_failure:
            self._connect(url, headers, on_failure)
            on_failure.pop_all()

    def _connect(self, url: str, headers: dict[bytes, bytes], on_failure: ExitStack) -> None:
        try:
            self._client = httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT)
            on_failure.callback(self.close)
            response = self._client.get("/v1/jobs", params={"limit": 1})
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise InputError(f"{self._place}: give a URL, as in http://127.0.0.1:8000.") from None
        except httpx2.LocalProtocolError:  # whose message would show the token
            raise InputError(f"{TOKEN_SETTING} goes in a header. Use ASCII, on one line.") from None
        except httpx2.TransportError as error:
            raise self._unreachable(error) from None
        if response.status_code == 401:
            raise InputError(f"{self._place} refuses the token. Set {TOKEN_SETTING} to its own.")
        if "jobs" not in _document(response):
            raise self._refusal(response)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def upload(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Send a file, and return its `id`, `name`, `bytes`, `created` and `jobs`."""
        with Path(path).open("rb") as file:
            return dict(self._request("POST", "/v1/files", files={"file": file}).json())

    def uploads(self) -> list[dict[str, Any]]:
        """Return every upload as `upload` does, newest first. `jobs` are the jobs that name it."""
        return list(self._request("GET", "/v1/files").json()["files"])

    def delete_upload(self, upload: str) -> None:
        """Delete the upload with this id. It is refused while a queued or running job needs it."""
        if not is_upload_id(found := upload_id(upload)):
            raise InputError(f"{upload!r} is not an upload's id. Take an `id` from `uploads()`.")
        self._request("DELETE", f"/v1/files/{found}")

    def run(self, job: BatchJob, folder: Path, on_step: OnStep) -> JobFailure | None:
        """Run `job` on the server and fetch its files. The server keeps a copy for its page."""
        try:
            submitted, uploads = self._send(job)
            shown = {upload: job.shown[path] for path, upload in uploads.items()}
            state = self._wait(submitted, on_step)
            if state["status"] != "succeeded":
                message = state["error"] or "It was cancelled on the server. Run it again."
                return JobFailure(with_names(message, shown), state["is_mistake"])
            for name in state["files"]:
                response = self._request("GET", f"/v1/jobs/{state['id']}/files/{quote(name)}")
                write_received(folder, name, response.content)
            if shown:
                self._restore_names(job, shown, folder)
        except (OccamError, OSError) as error:
            return JobFailure.of(error)
        return None

    def _send(self, job: BatchJob) -> tuple[str, dict[str, str]]:
        """Queue a job, and return its id and the upload that stands for each of its paths.

        A file is sent again if it has gone since, as when someone removed the jobs that used it.
        """
        uploads = {path: self._upload(path) for path in job.shown}
        try:
            return self._submit(job, uploads), uploads
        except InputError:
            if not uploads or not self._forget_deleted(uploads):
                raise
        uploads = {path: self._upload(path) for path in job.shown}
        return self._submit(job, uploads), uploads

    def _forget_deleted(self, uploads: Mapping[str, str]) -> bool:
        """Forget those of `uploads` that the server no longer has, and return whether any was."""
        try:
            stored = {each["id"] for each in self.uploads()}
        except OccamError:  # the refusal of the job says more
            return False
        gone = {path: name for path, name in uploads.items() if upload_id(name) not in stored}
        with self._uploading:
            for path, name in gone.items():
                if self._uploads.get(path) == name:
                    del self._uploads[path]
        return bool(gone)

    def _submit(self, job: BatchJob, uploads: Mapping[str, str]) -> str:
        inputs = job.spec.named(Names.DATA, Names.ENCODER)
        files = {(field, path): uploads[path] for field, path in inputs if path in uploads}
        options = job.spec.renamed(files).model_dump(mode="json", exclude_unset=True)
        once = {"Idempotency-Key": uuid.uuid4().hex}  # a request that is sent again is one job
        body = {"kind": job.kind.name, **options}
        self._check_stop()
        return str(self._request("POST", "/v1/jobs", json=body, headers=once).json()["id"])

    def _upload(self, path: str) -> str:
        """Return the name by which a job can refer to a file. It is sent once, even if refused."""
        with self._uploading:
            self._check_stop()
            if path not in self._uploads:
                try:
                    stored = self.upload(path)
                    self._uploads[path] = f"{UPLOAD}{stored['id']}/{stored['name']}"
                except OccamError as error:
                    self._uploads[path] = error
            if isinstance(upload := self._uploads[path], OccamError):
                raise upload
            return upload

    def _wait(self, job: str, on_step: OnStep) -> dict[str, Any]:
        """Return the job's final state. If the batch is stopped first, cancel the job."""
        route, pause = f"/v1/jobs/{job}", _FIRST_POLL_SECONDS
        try:
            while (state := self._request("GET", route).json())["status"] in ("queued", "running"):
                if step := state["progress"]:
                    on_step(Step(step["stage"], step["done"], step["total"]))
                self._pause(pause)
                pause = min(1.5 * pause, _LAST_POLL_SECONDS)
        except StoppedError:
            with suppress(httpx2.TransportError):
                self._client.delete(route)
            raise
        return dict(state)

    def _restore_names(self, job: BatchJob, shown: Mapping[str, str], folder: Path) -> None:
        """Rewrite the result with the files' own names, since an upload's id expires."""
        result = (folder / RESULT_FILE).read_text(encoding="utf-8")
        check_schema(f"{self._place}: its result", json.loads(result)["schema"], SCHEMA)
        with self._drawing:
            write_with_names(job.kind, result, shown, folder)

    def _request(self, method: str, route: str, **parts: Any) -> httpx2.Response:
        """Send a request, and repeat it while the queue is full or the server is restarting."""
        while True:
            try:
                response = self._client.request(method, route, **parts)
                if response.status_code in _GATEWAY_ERRORS:
                    raise httpx2.TransportError(response.reason_phrase)
            except httpx2.TransportError as error:
                since = self._silent_since = self._silent_since or time.monotonic()
                if time.monotonic() - since > _PATIENCE_SECONDS:
                    raise self._unreachable(error) from None
            else:
                self._silent_since = None
                if response.is_success:
                    return response
                if response.status_code != _QUEUE_IS_FULL:
                    raise self._refusal(response)
            self._pause(_RETRY_SECONDS)

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise StoppedError

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise StoppedError

    def _unreachable(self, error: Exception) -> OccamError:
        cause = str(error).rstrip(".") or type(error).__name__
        return OccamError(
            f"{self._place} does not answer ({cause}). Start `occam serve`, or check the URL."
        )

    def _refusal(self, response: httpx2.Response) -> OccamError:
        detail = _document(response).get("detail")
        if not isinstance(detail, str) or detail == response.reason_phrase:
            return OccamError(
                f"{self._place} answers {response.request.url.path} with {response.status_code} "
                f"{response.reason_phrase}, and not as Occam would. Check the URL."
            )
        return (InputError if response.is_client_error else OccamError)(f"{self._place}: {detail}")


def _document(response: httpx2.Response) -> dict[str, Any]:
    try:
        found = response.json()
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
