"""Where alerts go. Each kind is a payload, and a verdict on the reply."""

from runbell.adapters.channels.apprise import AppriseChannel
from runbell.adapters.channels.google_chat import GoogleChat
from runbell.adapters.channels.secret_url import SecretUrl
from runbell.adapters.channels.slack import Slack
from runbell.adapters.channels.webhook import SignedWebhook
from runbell.ports import Channel, Clock
from runbell.settings import ChannelSettings


def open_channel(settings: ChannelSettings, timeout: float, clock: Clock) -> Channel:
    url = settings.url.get_secret_value()
    match settings.kind:
        case "slack":
            return Slack(SecretUrl(url, "Slack", timeout), settings.mentions)
        case "google_chat":
            return GoogleChat(SecretUrl(url, "Google Chat", timeout), settings.mentions)
        case "webhook":
            assert settings.secret
            return SignedWebhook(
                SecretUrl(url, "The webhook", timeout), settings.secret.get_secret_value(), clock
            )
        case "apprise":
            return AppriseChannel(url, timeout)
