"""Serve a run's Scorer over HTTP with Ray Serve. Needs ray[serve].

python trainers/serve_scores.py runs/fraud
curl localhost:8000/score -d '{"ids": ["u81", "007"]}'

POST to /score, /top_k or /explain. The body has that method's arguments as JSON, such as `add`. The answer has rows.
"""

import argparse
import asyncio
import inspect
import json
import os
import signal
from pathlib import Path
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from distgnn import DistGNNError, Scorer, keep_replica_on_loopback, open_ray

METHODS = ("score", "top_k", "explain")
MOST_BYTES = 1 << 20  # in a request's body


def answer(status: int, **content: Any) -> Response:
    return Response(json.dumps(content, default=str), status, media_type="application/json")


class Scores:
    def __init__(self, run: str, home: Path) -> None:
        keep_replica_on_loopback()
        os.environ["HOME"] = str(home)  # the private Ray has given this process another, which lacks the stores
        self.scorer = Scorer(run)

    async def __call__(self, request: Request) -> Response:
        name, body = request.url.path.strip("/"), bytearray()
        if name not in METHODS or request.method != "POST":
            return answer(405 if name in METHODS else 404, error=f"POST to one of /{', /'.join(METHODS)}.")
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                return answer(413, error=f"A body may have {MOST_BYTES:,} bytes. Split the request.")
        return await asyncio.to_thread(self.call, name, body)

    def call(self, name: str, body: bytearray) -> Response:
        method = getattr(self.scorer, name)
        try:
            arguments = inspect.signature(method).bind(**json.loads(body)).arguments
        except (ValueError, TypeError, RecursionError) as error:
            return answer(400, error=f"The body must be a JSON object with the arguments of {name}: {error}")
        try:
            return answer(200, rows=method(**arguments).to_pylist())
        except DistGNNError as error:
            return answer(400, error=str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", help="a run folder, also on S3")
    parser.add_argument("--host", default="127.0.0.1", help="whoever can reach this address may ask, with no password")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    run = arguments.run if "://" in arguments.run else str(Path(arguments.run).absolute())
    deployment = serve.deployment(Scores, max_constructor_retry_count=1)
    with open_ray():
        serve.start(http_options={"host": arguments.host, "port": arguments.port})
        serve.run(deployment.bind(run, Path.home()), name="scores")
        print(f"serving {run} at http://{arguments.host}:{arguments.port}", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            signal.pause()
        except KeyboardInterrupt:
            serve.delete("scores")


if __name__ == "__main__":
    main()
