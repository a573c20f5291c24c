"""A coding agent's job: python examples/dev_box.py

It starts a web server in a sandbox, tests it from inside and from the host, drives a REPL, and runs out of memory.
"""

import urllib.request

import cloche

SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello, {self.path[1:]}".encode())

HTTPServer(("127.0.0.1", 8000), Greeter).serve_forever()
"""
CHECK = "import urllib.request as web; print(web.urlopen('http://127.0.0.1:8000/inside').read().decode())"
HOARD = "hoard = b'x' * 1_000_000_000"


def greet(url: str, name: str) -> str:
    with urllib.request.urlopen(f"{url}/{name}") as answer:
        return str(answer.read().decode())


def read_to_prompt(repl: cloche.Process) -> str:
    shown = b""
    while b">>> " not in shown:
        if not (more := repl.read(timeout=60)):
            raise EOFError(shown)
        shown += more
    return shown.decode()


def failure_of(envelope: cloche.Envelope) -> str:
    return envelope.error.error_type if envelope.error else "none"


with cloche.Sandbox(engine="process", ram="256MB") as box:
    box.write_file("server.py", SERVER)
    server = box.spawn("python3 server.py")
    url = box.expose(8000)
    print("from inside:", box.exec(["python3", "-c", CHECK]).check().stdout.strip())
    print("from the host:", greet(url, "host"))

    repl = box.spawn(["python3", "-q"], pty=True, env={"PYTHON_BASIC_REPL": "1"})
    read_to_prompt(repl)
    repl.write("6 * 7\n")
    print("the REPL says:", read_to_prompt(repl).splitlines()[1])
    repl.close_stdin()
    repl.wait().check()

    print("a greedy command:", failure_of(box.exec(["python3", "-c", HOARD])))
    print("greedy code:", failure_of(box.run(HOARD)))
    box.restart()
    print("the files are still there:", box.run("import glob; glob.glob('*')").check().result)
    print("and so is the server:", greet(url, "again"))

    server.kill()
    print("which logged", server.wait().stderr.count("GET /"), "requests")
