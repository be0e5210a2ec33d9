"""One exception for each status of the C library."""


class Error(Exception):
    """The base of this package's errors. `field` names the option at fault, or is empty."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class ArgumentError(Error, ValueError):
    """A bad option or prompt."""


class FileError(Error):
    """A model's file is missing, unreadable or damaged, or could not be downloaded."""


class UnsupportedError(Error):
    """A sound model or setting that this release cannot run."""


class PlanError(Error):
    """The plan does not fit in memory. Never the result of a request."""


class DeviceError(Error):
    """The device is absent or has failed."""


class OperatingSystemError(Error):
    """The operating system refused something."""


class TooLongError(Error, ValueError):
    """The prompt exceeds the context or a stated limit."""


class BusyError(Error):
    """The queue is full. Nothing was started, so ask again later."""


class ClosedError(Error):
    """The model has been closed, or the stream cancelled."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: FileError,
    3: UnsupportedError,
    4: PlanError,
    5: DeviceError,
    6: OperatingSystemError,
    7: TooLongError,
    8: BusyError,
}
