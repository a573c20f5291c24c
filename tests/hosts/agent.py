"""Runs in an emulated host, as root. For each line of JSON on its port, it runs a script and answers with a line."""

import json
import subprocess
import tempfile

with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port:
    port.write(b"{}\n")
    for line in port:
        # A file, since what the script leaves running would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            status = subprocess.call(json.loads(line), stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            output.seek(0)
            answer = json.dumps([status, output.read().decode(errors="replace")]).encode() + b"\n"
        while answer:
            answer = answer[port.write(answer) :]
