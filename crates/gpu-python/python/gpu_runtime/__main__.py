"""The `gpu-runtime` command."""

import signal
import sys

from ._native import _run_command


def main() -> int:
    # Python's handler would not run until the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python ignores this signal, and the program under `run` would inherit that.
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _run_command(["gpu-runtime", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
