"""The errors that compiler-ops raises."""


class Error(Exception):
    """The base of every error that compiler-ops raises."""


class ArgumentError(Error, ValueError):
    """An argument, a declaration or a schedule is not acceptable."""


class UnsupportedError(Error):
    """The request is valid, and the target cannot do it."""


class MissingDtypeError(UnsupportedError):
    """The target's hardware cannot compute in a dtype, which the message names."""


class DeviceUnavailableError(Error):
    """A kernel cannot run because its device is missing."""


class SimulationError(Error):
    """A simulator found a fault in a kernel."""


class OutOfMemoryError(Error, MemoryError):
    """A program or a file needs more memory than the process can have."""


class TuningWarning(UserWarning):
    """A tuning record is stale or damaged, or a server was lost. The work goes on without it."""


class FallbackWarning(UserWarning):
    """`torch.compile` has met an operator that cannot be compiled, so PyTorch runs it."""


def out_of_memory(who: str, error: MemoryError) -> OutOfMemoryError:
    return OutOfMemoryError(f"{who}: {str(error) or 'there is not enough memory'}")


def brief(value: object, limit: int = 80) -> str:
    """Quote a user's value for a message, on one short line."""
    try:
        text = " ".join(repr(value).split())
    except (RecursionError, ValueError):  # Nested too deeply, or an integer with too many digits.
        return f"a huge {type(value).__name__}"
    return text if len(text) <= limit else text[: limit - 3] + "..."


def cause_of(error: BaseException) -> str:
    """Summarise someone else's exception; TVM's run to many lines of IR."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    telling = [line for line in lines if line.startswith("Error message:")] or lines or [""]
    return f"{type(error).__name__}: {telling[0].removeprefix('Error message:').strip()[:400]}"
