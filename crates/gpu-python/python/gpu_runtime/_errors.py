"""The package's exceptions."""

import functools
import os


class Error(RuntimeError):
    """A failure of a call, a driver or a file. Its text names the cause, and ends with the hint if there is one.

    An error of the kind "Io" is also the `OSError` that Python would raise, such as `FileNotFoundError`.
    """

    kind: str = "Driver"
    """The name of Rust's `ErrorKind`, such as "WrongDevice". It is the same on every backend."""
    hint: str | None = None
    """Advice on how to fix the problem."""
    backend: str | None = None
    """The backend whose driver failed."""
    code: int | None = None
    """The driver's status, or the system's error number."""

    def __str__(self) -> str:
        return BaseException.__str__(self)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return create, (self.kind, str(self), self.hint, self.backend, self.code)


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong type, value, shape, layout or device. The call has written nothing."""


class CompileError(Error):
    """The compiler has rejected a source. The text holds its log."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has too little free memory."""


_ARGUMENT_KINDS = {
    "ArgumentMismatch",
    "InvalidGrid",
    "InvalidValue",
    "LengthMismatch",
    "Misaligned",
    "Overlap",
    "SizeOverflow",
    "WrongDevice",
}


def create(kind: str, text: str, hint: str | None, backend: str | None, code: int | None) -> Error:
    """Makes the exception for one of the runtime's errors."""
    error = _class_for(kind, code)(text)
    error.kind = kind
    error.hint = hint
    error.backend = backend
    error.code = code
    if isinstance(error, OSError) and code is not None:
        error.errno = code
        error.strerror = os.strerror(code)
    return error


@functools.cache
def _class_for(kind: str, code: int | None) -> type[Error]:
    if kind == "Io":
        built_in = type(OSError(code, ""))
        return type(built_in.__name__, (Error, built_in), {"__module__": Error.__module__})
    if kind in _ARGUMENT_KINDS:
        return ArgumentError
    return {"Compile": CompileError, "OutOfMemory": OutOfMemoryError}.get(kind, Error)


for _public in (Error, ArgumentError, CompileError, OutOfMemoryError):
    _public.__module__ = "gpu_runtime"
