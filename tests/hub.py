"""A stand-in for the Hugging Face Hub on loopback, for the real client to publish to.

Its routes and fields are those that huggingface_hub's `whoami`, `dataset_info`, `auth_check`,
`create_repo`, `list_repo_files` and `create_commit` use. Large files go by LFS, not by Xet.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from huggingface_hub import constants

TOKEN = "hf_made_up_for_tests"
_LICENSES = (None, "mit", "apache-2.0", "cc-by-4.0", "other")
_REPO = r"([\w.-]+/[\w.-]+?)"


class Refusal(Exception):
    def __init__(self, status, message, code=""):
        self.status, self.headers = status, {"X-Error-Message": message, "X-Error-Code": code}
        self.body = {"error": message, "errors": [{"message": message}]}


class Hub:
    """The token is that of the user "me". A repository's files are under `root / repo_id`."""

    def __init__(self, root, url):
        self.root, self.url = root, url
        self.role, self.failing = "write", None
        self.private, self.requests, self.commits, self._blobs = {}, [], [], {}

    def add_repo(self, repo_id, *, private, files=()):
        self.private[repo_id] = private
        for name in (".gitattributes", *files):
            self._store(repo_id, name, b"theirs")

    def files(self, repo_id):
        repo = self.root / repo_id
        return {str(p.relative_to(repo)): p.read_bytes() for p in repo.rglob("*") if p.is_file()}

    def answer(self, method, path, authorization, body):
        routes = {
            "POST /api/validate-yaml": self._validate,
            r"PUT /blobs/(\w+)": self._put_blob,
            "GET /api/whoami-v2": self._whoami,
            "POST /api/repos/create": self._create,
            f"GET /api/datasets/{_REPO}": self._info,
            f"GET /api/datasets/{_REPO}/revision/main": self._info,
            f"GET /api/datasets/{_REPO}/auth-check/write": self._may_write,
            f"GET /api/datasets/{_REPO}/tree/main": self._tree,
            f"POST /api/datasets/{_REPO}/preupload/main": self._preupload,
            rf"POST /datasets/{_REPO}\.git/info/lfs/objects/batch": self._batch,
            f"POST /api/datasets/{_REPO}/commit/main": self._commit,
        }
        self.requests.append(request := f"{method} {path}")
        if self.failing and self.failing in path:
            raise Refusal(500, "Internal error")
        for pattern, route in routes.items():
            if found := re.fullmatch(pattern, request):
                is_open = route in (self._validate, self._put_blob)
                if not is_open and authorization != f"Bearer {TOKEN}":
                    raise Refusal(401, "Invalid credentials in Authorization header")
                if _REPO in pattern and found[1] not in self.private:
                    raise Refusal(404, "Repository not found", "RepoNotFound")
                return route(body, *found.groups())
        raise Refusal(404, f"The stand-in has no route for {request}")

    def _whoami(self, body):
        return {"name": "me", "orgs": [], "auth": {"accessToken": {"role": self.role}}}

    def _validate(self, body):
        metadata = yaml.safe_load(json.loads(body)["content"].split("---\n")[1])
        if metadata.get("license") not in _LICENSES:
            raise Refusal(400, '"license" must be one of the known ids')
        return {"errors": [], "warnings": []}

    def _create(self, body):
        wanted = json.loads(body)
        assert wanted["type"] == "dataset"
        self._may_write(body, repo_id := f"{wanted['organization']}/{wanted['name']}")
        if repo_id in self.private:
            raise Refusal(409, "You already created this dataset repo")
        self.add_repo(repo_id, private=wanted.get("visibility") == "private")
        return {"url": f"{self.url}/datasets/{repo_id}"}

    def _info(self, body, repo_id):
        return {"id": repo_id, "private": self.private[repo_id], "sha": "0" * 40}

    def _may_write(self, body, repo_id):
        if not repo_id.startswith("me/"):
            raise Refusal(403, "You don't have the rights to write here")
        return {}

    def _tree(self, body, repo_id):
        files = self.files(repo_id).items()
        return [{"type": "file", "path": n, "size": len(c), "oid": _oid(n, c)} for n, c in files]

    def _preupload(self, body, repo_id):
        there = {name: _oid(name, content) for name, content in self.files(repo_id).items()}

        def told(name):
            mode = "lfs" if name.endswith(".parquet") else "regular"
            return {"path": name, "uploadMode": mode, "shouldIgnore": False, "oid": there.get(name)}

        return {"files": [told(file["path"]) for file in json.loads(body)["files"]]}

    def _batch(self, body, repo_id):
        objects = json.loads(body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self._blobs:
                wanted["actions"] = {"upload": {"href": f"{self.url}/blobs/{wanted['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def _put_blob(self, body, oid):
        assert hashlib.sha256(body).hexdigest() == oid
        self._blobs[oid] = body
        return {}

    def _commit(self, body, repo_id):
        self._may_write(body, repo_id)
        header, *changes = map(json.loads, body.splitlines())
        for change in changes:
            file = change["value"]
            match change["key"]:
                case "file":
                    self._store(repo_id, file["path"], base64.b64decode(file["content"]))
                case "lfsFile":
                    self._store(repo_id, file["path"], self._blobs[file["oid"]])
                case _:
                    assert change["key"] == "deletedFile"
                    (self.root / repo_id / file["path"]).unlink()
        self.commits.append(header["value"]["summary"])
        oid = f"{len(self.commits):040x}"
        return {"commitUrl": f"{self.url}/datasets/{repo_id}/commit/{oid}", "commitOid": oid}

    def _store(self, repo_id, name, content):
        path = self.root / repo_id / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _oid(name, content):
    if name.endswith(".parquet"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, authorization = self.path.partition("?")[0], self.headers.get("Authorization")
        try:
            status, headers = 200, {}
            answer = self.server.hub.answer(self.command, path, authorization, body)
        except Refusal as refusal:
            status, headers, answer = refusal.status, refusal.headers, refusal.body
        content = json.dumps(answer).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (headers | own).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass


@contextmanager
def serving_hub(folder, monkeypatch):
    """Point this process and its children at a new stand-in, and away from any real account."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.hub = Hub(folder / "repos", f"http://127.0.0.1:{server.server_port}")
    for name in ("HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_OIDC_RESOURCE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HUGGINGFACE_CO_STAGING", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", server.hub.url)
    monkeypatch.setenv("HF_HOME", str(folder / "home"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    # The client read its variables when it was imported.
    monkeypatch.setattr(constants, "ENDPOINT", server.hub.url)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(folder / "home" / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for name in ("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.hub
    finally:
        server.shutdown()
        server.server_close()
