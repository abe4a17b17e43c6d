"""Keeping secrets out of what Runbell shows. Masked text is for display, and nothing is decided from it."""

from runbell.core.masking.request import mask_request, mask_within, secret_variables, secrets_in
from runbell.core.masking.text import MASK, mask

__all__ = ["MASK", "mask", "mask_request", "mask_within", "secret_variables", "secrets_in"]
