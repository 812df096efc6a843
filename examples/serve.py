"""Serves a SavedModel under gunicorn, with readiness, metrics and a reload of weights. See docs/serving.md.

    python examples/serve.py path/to/model --port 8080
    gunicorn --threads 4 --chdir examples 'serve:Service("/path/to/model")'

    POST /        {"x": [[1, 2, 3]]}: a nested list for each input of the signature. The answer has one for each output
    GET /ready    503 until the model is warm, and then 200 with its version
    GET /metrics  For Prometheus

The folder is a SavedModel, or holds numbered ones, as for TensorFlow Serving. Then the highest number is served, and a
new one takes over once it is warm.
"""

import argparse
import gc
import http.client
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
import prometheus_client
import tensorflow as tf
from gunicorn.app.base import BaseApplication

import tfbridge
from tfbridge.prometheus import Collector

HOST, CLIENTS, LARGEST_REQUEST = "127.0.0.1", 4, 64 << 20
log = logging.getLogger("serve")


class Model:
    """One version, warmed up."""

    def __init__(self, folder: Path) -> None:
        self.version, self._loaded = folder.name, tf.saved_model.load(str(folder))
        self._signature = self._loaded.signatures["serving_default"]
        self.specs = self._signature.structured_input_signature[1]
        tfbridge.warm_up(self._loaded)

    def predict(self, request: Any) -> dict[str, Any]:
        if not isinstance(request, dict) or request.keys() != self.specs.keys():
            raise ValueError(f"a request is an object with the keys {sorted(self.specs)}")
        results = self._signature(**{name: tf.constant(request[name], spec.dtype) for name, spec in self.specs.items()})
        return {name: np.asarray(value).tolist() for name, value in results.items()}


def newest(root: Path) -> Path | None:
    numbered = [each for each in root.glob("*") if each.name.isdecimal()]
    folders = [root, *sorted(numbered, key=lambda each: -int(each.name))]
    return next((each for each in folders if tf.saved_model.contains_saved_model(str(each))), None)


class Service:
    """The WSGI application. Make it in each worker, without `--preload`: threads do not survive a fork."""

    def __init__(self, folder: str, poll_seconds: float = 5.0) -> None:
        logging.basicConfig(level=logging.INFO)  # tfbridge logs each change of engine at this level.
        tfbridge.enable()
        self.model: Model | None = None
        registry = prometheus_client.CollectorRegistry()
        registry.register(Collector(worker=os.getpid()))
        self._metrics = prometheus_client.make_wsgi_app(registry)
        threading.Thread(target=self._follow, args=(Path(folder), poll_seconds), daemon=True).start()

    def _follow(self, root: Path, poll_seconds: float) -> None:
        serving = None
        while True:
            if (folder := newest(root)) and folder != serving:
                try:
                    self.model, serving = Model(folder), folder  # Requests under way keep the version before.
                except Exception as error:  # It may still be being copied.
                    log.warning("cannot load %s: %r", folder, error)
                else:
                    log.info("serving %s", folder)
                    gc.unfreeze()
                    gc.collect()
                    gc.freeze()  # Or each full collection walks the model's objects, and holds up every request.
            time.sleep(poll_seconds)

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return self._metrics(environ, start_response)
        status, answer = self._answer(environ, self.model)
        body = json.dumps(answer, default=lambda text: text.decode(errors="replace")).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        start_response(f"{status} {HTTPStatus(status).phrase}", headers)
        return [body]

    def _answer(self, environ: dict[str, Any], model: Model | None) -> tuple[int, Any]:
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if request not in (("GET", "/ready"), ("POST", "/")):
            return 404, {"error": "there are POST /, GET /ready and GET /metrics"}
        if model is None:
            return 503, {"error": "no model is warm yet"}
        if request[0] == "GET":
            return 200, {"version": model.version}
        if len(body := environ["wsgi.input"].read(LARGEST_REQUEST + 1)) > LARGEST_REQUEST:
            return 413, {"error": f"a request has {LARGEST_REQUEST} bytes at most"}
        try:
            return 200, model.predict(json.loads(body))
        except (ValueError, TypeError, OverflowError, RecursionError, tf.errors.InvalidArgumentError) as error:
            return 400, {"error": str(error)}


def measure(service: Service, port: int, seconds: float = 5.0) -> None:
    """Times clients in this process, at two sizes of request."""

    def client(body: str) -> list[float]:
        connection, times, end = http.client.HTTPConnection(HOST, port), [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            connection.request("POST", "/", body)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(answer.decode())
            times.append(time.perf_counter() - start)
        connection.close()
        return times

    def filled(spec: tf.TensorSpec, size: int) -> Any:
        shape = [size if each is None else each for each in spec.shape] if spec.shape.rank else []
        return (np.full(shape, "") if spec.dtype == tf.string else np.ones(shape, spec.dtype.as_numpy_dtype)).tolist()

    try:
        while service.model is None:
            time.sleep(0.1)
        for size in (1, 2):
            body = json.dumps({name: filled(spec, size) for name, spec in service.model.specs.items()})
            with ThreadPoolExecutor(CLIENTS) as pool:
                times = np.concatenate(list(pool.map(client, [body] * CLIENTS)))
            rate, slow = len(times) / seconds, np.percentile(times, 99) * 1e3
            print(f"open sizes of {size}: {rate:.0f} requests a second, p99 {slow:.1f} ms", flush=True)
    finally:
        os.kill(os.getppid(), signal.SIGTERM)


class Gunicorn(BaseApplication):
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        self.cfg.set("bind", f"{HOST}:{0 if self._options.measure else self._options.port}")
        self.cfg.set("threads", CLIENTS)
        if self._options.measure:
            self.cfg.set("post_worker_init", lambda worker: self._start_measuring(worker))

    def load(self) -> Service:
        return Service(self._options.model)

    def _start_measuring(self, worker: Any) -> None:
        threading.Thread(target=measure, args=(worker.wsgi, worker.sockets[0].getsockname()[1]), daemon=True).start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a SavedModel's folder, or one with numbered SavedModels")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--measure", action="store_true", help="time four clients for 10 seconds, and exit")
    options = parser.parse_args()
    if newest(Path(options.model)) is None:
        parser.error(f"{options.model} is no SavedModel's folder, and holds no numbered one")
    Gunicorn(options).run()


if __name__ == "__main__":
    main()
