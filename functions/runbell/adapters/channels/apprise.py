"""Teams, Discord, e-mail and the rest, through Apprise."""

from collections.abc import Mapping
from typing import Any

from runbell.adapters.channels import escaping
from runbell.adapters.channels.secret_url import keep_urls_out_of_logs
from runbell.core.alerts.alert import Alert, describe
from runbell.core.alerts.routing import short_name
from runbell.core.text import shorten
from runbell.ports import Declined, Unexplained

_TYPES = {
    "succeeded": "success",
    "failed": "failure",
    "rejected": "failure",
    "warning": "warning",
    "overdue": "warning",
}
_MARGIN = 10
"""For what a service puts between the title and the body."""


class AppriseChannel:
    def __init__(self, url: str, timeout: float) -> None:
        keep_urls_out_of_logs()
        self._url, self._timeout = url, timeout

    def send(self, event: Mapping[str, Any]) -> None:
        try:
            import apprise  # It is optional, and slow to load.
        except ImportError:
            raise Declined("Apprise is not installed. Run: pip install apprise") from None

        asset = apprise.AppriseAsset(async_mode=False, http_redirects=False, interpret_emojis=False)
        service = apprise.Apprise.instantiate(self._url, asset=asset)
        if service is None:
            raise Declined(
                "Apprise does not understand its URL. Compare it with Apprise's page for the service."
            )
        service.socket_connect_timeout = service.socket_read_timeout = self._timeout
        title, body = _compose(describe(event), service)
        kind = _TYPES.get(short_name(event), "info")
        # Told that this is text, Apprise escapes it for services that take HTML or Markdown.
        if not apprise.Apprise(service, asset=asset).notify(body, title, kind, body_format="text"):
            raise Unexplained("Apprise could not deliver it. Try its URL with: apprise -vv -b test URL.")


def _compose(alert: Alert, service: Any) -> tuple[str, str]:
    """A title and a body within the service's limit. Some count bytes, and some count the title."""
    title = escaping.title(alert)
    if alert.quiet or not escaping.details(alert):
        return title if service.service_name == "E-Mail" else "", shorten(title, service.body_maxlen)
    title = shorten(title, min(service.title_maxlen or service.body_maxlen, service.body_maxlen // 3))
    room = service.body_maxlen - len(title.encode()) - _MARGIN
    return title, _body(alert.fitted(lambda form: len(_body(form).encode()) <= room)) or title


def _body(alert: Alert) -> str:
    return "\n".join(escaping.details(alert)).strip()
