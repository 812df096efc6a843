"""A small threaded HTTP server for a SavedModel, which warms up before it listens.

    python examples/serve.py path/to/saved_model --port 8080
    curl -d '{"x": [[1, 2, 3]]}' http://127.0.0.1:8080/

A request has a nested list for each input of the signature, and the answer one for each output. With `--measure`, it
serves four local clients of its own instead: first at the batch size that was warmed up, then while a new one compiles.
"""

import argparse
import gc
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge

HOST, CLIENTS, LARGEST_REQUEST = "127.0.0.1", 4, 64 << 20


class Server(ThreadingHTTPServer):
    def __init__(self, signature: Any, port: int) -> None:
        self.signature, self.specs = signature, signature.structured_input_signature[1]
        tfbridge.warm_up(self.predict, self.example(1))
        gc.freeze()  # Or each full collection walks the model's objects, and holds up every request meanwhile.
        super().__init__((HOST, port), Handler)

    def predict(self, request: Any) -> dict[str, Any]:
        if not isinstance(request, dict) or request.keys() != self.specs.keys():
            raise ValueError(f"a request is an object with the keys {sorted(self.specs)}")
        results = self.signature(**{name: tf.constant(request[name], spec.dtype) for name, spec in self.specs.items()})
        return {name: np.asarray(value).tolist() for name, value in results.items()}

    def example(self, size: int) -> dict[str, Any]:
        """A request in which each size that the signature leaves open is `size`."""

        def filled(spec: tf.TensorSpec) -> Any:
            shape = [size if each is None else each for each in spec.shape] if spec.shape.rank else []
            return np.full(shape, "") if spec.dtype == tf.string else np.ones(shape, spec.dtype.as_numpy_dtype)

        return {name: filled(spec).tolist() for name, spec in self.specs.items()}


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= LARGEST_REQUEST:
                raise ValueError(f"a request has {LARGEST_REQUEST} bytes at most")
            status, answer = 200, self.server.predict(json.loads(self.rfile.read(length)))
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            status, answer, self.close_connection = 400, {"error": str(error)}, True
        body = json.dumps(answer, default=lambda text: text.decode(errors="replace")).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: Any) -> None:
        """A line for each request would cost more than a small model does."""


def measure(server: Server, size: int, duration: float) -> str:
    body, end = json.dumps(server.example(size)), time.perf_counter() + duration

    def client(_: int) -> list[float]:
        connection, times = http.client.HTTPConnection(HOST, server.server_port), []
        while (start := time.perf_counter()) < end:
            connection.request("POST", "/", body)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(answer.decode())
            times.append(time.perf_counter() - start)
        connection.close()
        return times

    before = tfbridge.stats().compilations
    with ThreadPoolExecutor(CLIENTS) as pool:
        times = np.concatenate(list(pool.map(client, range(CLIENTS))))
    rate, slow, compiled = len(times) / duration, np.percentile(times, 99) * 1e3, tfbridge.stats().compilations - before
    return f"{rate:.0f} requests a second, p99 {slow:.1f} ms; compilations meanwhile: {compiled}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a SavedModel's folder")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--measure", action="store_true", help="time it for 10 seconds, and exit")
    options = parser.parse_args()
    if not tf.saved_model.contains_saved_model(options.model):
        parser.error(f"{options.model} is no SavedModel's folder")
    tfbridge.enable()
    model = tf.saved_model.load(options.model)
    if "serving_default" not in model.signatures:
        parser.error(f"{options.model} has no signature serving_default")
    with Server(model.signatures["serving_default"], 0 if options.measure else options.port) as server:
        if options.measure:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            print("warm:     ", measure(server, 1, 5))
            print("new shape:", measure(server, 2, 5))
            server.shutdown()
        else:
            print(f"listening on http://{HOST}:{server.server_port}/", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    main()
