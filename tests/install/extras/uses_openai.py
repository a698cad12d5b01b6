import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from openai import OpenAI

from captum_gefa import Served, explain_generation


class Repeating(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"text": prompt}]}).encode())


server = HTTPServer(("127.0.0.1", 0), Repeating)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="unused")
cited = explain_generation(Served(client, "a"), "{notes}", fields={"notes": ["One.", "Two."]})
assert [own.sources[0].document for own in cited.citations()] == [0, 1]
