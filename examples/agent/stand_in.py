"""A stand-in for a model's API, with a fixed script: it checks the key, errs once, corrects itself, and answers.

Usage: MODEL_KEY=... python3 stand_in.py [PORT]
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        if self.headers["Authorization"] != f"Bearer {os.environ['MODEL_KEY']}":
            self.send_error(401)
            return
        if last["role"] == "user":
            reply = {"code": "factorial(10)"}
        elif last["content"].startswith("error"):
            reply = {"code": "__import__('math').factorial(10)"}
        else:
            reply = {"answer": f"It is {last['content']}."}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8751), Model)
    print(server.server_port, flush=True)
    server.serve_forever()
