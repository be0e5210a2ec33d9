"""The `plimsoll` command: becomes the program that the package carries."""

import os
import signal
import sys

from plimsoll._c import PROGRAM


def main() -> None:
    # Python ignores these, and a program inherits what is ignored.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(PROGRAM, ["plimsoll", *sys.argv[1:]])


if __name__ == "__main__":
    main()
