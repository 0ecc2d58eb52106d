"""An exception for each of the client's status codes."""

from ._receipt import Receipt


class Error(Exception):
    """The base of all Sherwood's exceptions. Its message names the cause."""

    code = "UNKNOWN"
    """The name of the gRPC status code."""

    receipt: Receipt | None = None
    """If a write has failed, this says how much of it was applied."""

    def __reduce__(self) -> tuple[object, ...]:
        # A receipt cannot leave its process.
        return error_of, (self.code, str(self))


class InvalidArgumentError(Error, ValueError):
    """The input is wrong, and nothing was done."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error):
    """There is no such table or checkpoint."""

    code = "NOT_FOUND"


class AlreadyExistsError(Error):
    """The table exists with other settings, or the checkpoint's name is taken."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(Error):
    """The call cannot work in the present state, as in a forked child or on a closed client."""

    code = "FAILED_PRECONDITION"


class DeadlineExceededError(Error, TimeoutError):
    """The client's timeout has passed. Resume a write's receipt; do not repeat the write."""

    code = "DEADLINE_EXCEEDED"


class DataLossError(Error):
    """A server has lost acknowledged writes, or a checkpoint or a file of rows is damaged."""

    code = "DATA_LOSS"


class ResourceExhaustedError(Error):
    """The servers lack memory or disk. A write's receipt has the keys that were turned away."""

    code = "RESOURCE_EXHAUSTED"


class AbortedError(Error):
    """A restore, or a group's next generation, has overtaken the call."""

    code = "ABORTED"


class OutOfRangeError(Error):
    """A weight is too large for the client's `wire_dtype`."""

    code = "OUT_OF_RANGE"


class UnauthenticatedError(Error):
    """TLS or the token is set up wrongly."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(Error):
    """The token's role does not allow the call."""

    code = "PERMISSION_DENIED"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def error_of(code: str, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
