"""Times Python under sandlock, through its own API. Usage: sandlock_peer.py CODE WANTED COUNT PAUSE_MS"""

import sys
import time

from sandlock import Sandbox  # type: ignore[import-not-found]

code, wanted, count, pause = sys.argv[1:]
for _ in range(int(count)):
    time.sleep(int(pause) / 1000)
    start = time.perf_counter()
    done = Sandbox(fs_readable=["/usr", "/lib", "/etc", "/proc", "/dev", sys.prefix]).run(
        [sys.executable, "-c", code], timeout=60
    )
    print((time.perf_counter() - start) * 1000)
    if done.stdout.decode().strip() != wanted:
        sys.exit(f"sandlock gave {done}")
