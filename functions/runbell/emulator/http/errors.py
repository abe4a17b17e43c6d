"""Errors in the shape that Google's APIs give them."""

from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    411: "INVALID_ARGUMENT",
    412: "FAILED_PRECONDITION",
    413: "INVALID_ARGUMENT",
    415: "INVALID_ARGUMENT",
    416: "OUT_OF_RANGE",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_TYPE_NAMES: dict[type, str] = {dict: "an object", list: "an array", str: "a string"}


class ApiError(Exception):
    def __init__(self, code: int, message: str, status: str | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status or _STATUS_NAMES.get(code, "UNKNOWN")
        self.reason = reason

    def body(self) -> Json:
        error: Json = {"code": self.code, "message": str(self), "status": self.status}
        if self.reason:
            info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "googleapis.com"}
            error["details"] = [info | {"reason": self.reason}]
        return {"error": error}


def invalid_field(field: str, problem: str) -> ApiError:
    return ApiError(400, f"List of found errors:\t1.Field: {field}; Message: {problem}\t")


def expect(value: object, kind: type[T], field: str) -> T:
    if not isinstance(value, kind):
        raise invalid_field(field, f"Must be {_TYPE_NAMES[kind]}.")
    return value
