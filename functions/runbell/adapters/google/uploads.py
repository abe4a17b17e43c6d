"""Resumable uploads to Cloud Storage, which Runbell opens and a client completes."""

from urllib.parse import quote

from runbell.adapters.google.access import GoogleAccess, failure
from runbell.core.errors import Conflict
from runbell.ports import Unavailable

_SERVICE = "Cloud Storage"


class StorageUploads:
    def __init__(self, access: GoogleAccess, timeout: float) -> None:
        self._access, self._timeout = access, timeout

    def open(self, uri: str, size: int, md5: str) -> str | None:
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        host, objects = self._access.base_url("storage.googleapis.com"), f"storage/v1/b/{bucket}/o"
        url = f"{host}/{objects}/{quote(name, safe='')}"
        found = self._access.call(_SERVICE, "GET", url, timeout=self._timeout)
        if found.status_code == 200:
            try:
                stored = found.json()
                same = (int(stored["size"]), stored.get("md5Hash", md5)) == (size, md5)
            except (ValueError, LookupError, TypeError):
                raise Unavailable(f"{_SERVICE} gave an answer that cannot be read.") from None
            if not same:
                raise Conflict(f"{uri} holds something else. Have it deleted, or change any file.")
            return None
        opened = self._access.call(
            _SERVICE,
            "POST",
            f"{host}/upload/{objects}",
            timeout=self._timeout,
            params={"uploadType": "resumable", "ifGenerationMatch": "0"},
            headers={"X-Upload-Content-Length": str(size)},
            # With the checksum, a damaged upload is refused and does not take the name for good.
            json={"name": name, "md5Hash": md5, "contentType": "application/gzip"},
        )
        if opened.status_code == 412:
            return None
        if opened.status_code in (403, 404):
            raise Conflict(
                f"Runbell cannot write {uri}. Check that the bucket exists, and that the api function has "
                f"roles/storage.objectCreator on it. {failure(_SERVICE, opened)}"
            )
        if opened.status_code != 200 or "Location" not in opened.headers:
            raise Unavailable(failure(_SERVICE, opened))
        return opened.headers["Location"]
