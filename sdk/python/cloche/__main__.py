"""The `cloche` command."""

import os
import signal
import sys

from cloche._library import prefix


def main() -> None:
    program = os.path.join(prefix(), "bin", "cloche")
    # Python ignores these, and the command would inherit that.
    for name in ("SIGPIPE", "SIGXFSZ"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execv(program, ["cloche", *sys.argv[1:]])
    except OSError as error:
        print(f"cloche: cannot start {program}: {error.strerror}", file=sys.stderr)
        print("hint: the command runs on Linux, and comes with the wheel for it", file=sys.stderr)
        sys.exit(125)


if __name__ == "__main__":
    main()
