"""Naming a source archive, and opening its upload. The archive itself never passes through Runbell."""

from runbell import formats
from runbell.core.api.replies import SourceUpload
from runbell.core.errors import Conflict, InvalidInput
from runbell.core.staging import staging_bucket, staging_buckets
from runbell.core.startup import MAX_SOURCE_BYTES, archive_uri
from runbell.handlers.services import Services


def open_upload(services: Services, document: formats.Document) -> SourceUpload:
    root = document.field()
    given = root.members(("sha256", "md5", "size", "location"))
    if missing := [key for key in ("sha256", "md5", "size") if key not in given]:
        root.refuse(f"has no {' or '.join(missing)}. Give the archive's sha256, md5 and size")
        raise InvalidInput(*root.report.sorted_problems())
    sha256 = given["sha256"].matching("[0-9a-f]{64}", "is not a SHA-256. Write 64 digits of lower-case hex")
    md5 = given["md5"].matching("[A-Za-z0-9+/]{22}==", "is not an MD5. Write it in base64")
    size = given["size"].integer(1, MAX_SOURCE_BYTES)
    location = given["location"].verbatim() if "location" in given else None
    root.report.raise_problems()
    assert sha256 and md5 and size

    setting = services.settings.staging_bucket
    if setting is None or services.uploads is None:
        raise Conflict(
            "source: the server has no bucket to keep a folder in. Set its RUNBELL_STAGING_BUCKET, "
            "or name an archive of your own, like gs://BUCKET/code.tar.gz."
        )
    # A job can read from any region, so a bucket elsewhere is better than none.
    bucket = staging_bucket(setting, location or services.settings.location)
    uri = archive_uri(bucket or next(iter(staging_buckets(setting).values())), sha256)
    return {"source": uri, "upload_url": services.uploads.open(uri, size, md5)}
