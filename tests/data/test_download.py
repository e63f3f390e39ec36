import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from distgnn import prepare
from distgnn.errors import DataError
from tests.support import tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def archive(tmp_path):
    """A tiny generated graph in the form of OGB's products.zip."""
    tiny_ogb(tmp_path / "served" / "products")
    shutil.make_archive(tmp_path / "served" / "zip", "zip", tmp_path / "served", "products")
    return (tmp_path / "served" / "zip.zip").read_bytes()


@pytest.fixture
def server(archive):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Range"]))
            start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.ranges else 0
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(server.body) - start)
            self.end_headers()
            self.wfile.write(server.body[start : server.cut])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.body, server.cut, server.ranges = [], archive, None, True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(port):
    return prepare("products_sage", {"data.mirror": f"http://127.0.0.1:{port}/ogb"})


def test_a_data_set_is_downloaded_once_to_where_ogb_keeps_it(server, tmp_path, capsys):
    assert fetch(server.server_port).fingerprint == fetch(server.server_port).fingerprint
    assert server.requests == [("/ogb/products.zip", None)]
    assert (tmp_path / "dataset/ogbn_products/raw/edge.csv.gz").exists()
    assert "downloading products.zip" in capsys.readouterr().err
    assert fetch(server.server_port).graph.num_edges > 300  # with the reverse edges that OGB adds


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_off_download_is_named_and_a_rerun_completes_it(server, ranges):
    server.cut, server.ranges = 1000, ranges
    with pytest.raises(DataError, match=r"products\.zip failed: it was cut off after 1,000"):
        fetch(server.server_port)
    server.cut = None
    assert fetch(server.server_port).graph.num_nodes == 40
    assert server.requests[1][1] == "bytes=1000-"


def test_a_damaged_download_is_fetched_again(server, archive):
    server.body = b"<html>a login page</html>"
    with pytest.raises(DataError, match=r"products\.zip is cut off or damaged"):
        fetch(server.server_port)
    server.body = archive
    assert fetch(server.server_port).graph.num_nodes == 40


def test_offline_the_error_says_which_file_to_put_where(archive, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(
            DataError, match=rf"nodeproppred/products\.zip .* put it at {tmp_path}/dataset/products\.zip"
        ):
            fetch(deaf.getsockname()[1])
        (tmp_path / "dataset/products.zip").write_bytes(archive)
        assert fetch(deaf.getsockname()[1]).graph.num_nodes == 40
    assert (tmp_path / "dataset/products.zip").exists()
