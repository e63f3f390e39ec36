import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from distgnn.cluster.submit import main
from tests.s3_server import free_ports
from tests.support import ROOT

HEAD = """
import sys, ray
ray.init(address="local", num_cpus=0, dashboard_host="127.0.0.1", dashboard_port=int(sys.argv[1]),
         include_dashboard=True, _temp_dir=sys.argv[2])
print("ready", flush=True)
sys.stdin.read()
"""

# In place of training: is killed, then fails, and at the third start waits for SIGTERM.
TRAIN = """
import json, os, pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[1].removeprefix("run.dir="))
start = len(list(folder.iterdir()))
(folder / str(start)).write_text(json.dumps(sys.argv[2:]))
signal.signal(signal.SIGTERM, lambda *_: sys.exit("checkpoint written"))
print("start", start)
[lambda: os.kill(os.getpid(), 9), lambda: sys.exit(7), lambda: time.sleep(100)][start]()
"""


@pytest.fixture
def cluster(tmp_path):
    """The variables of a client of a Ray head that uses loopback alone."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    (port,) = free_ports(1)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as temp:
        command = [sys.executable, "-c", HEAD, str(port), temp]
        head = psutil.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            assert b"ready\n" in head.stdout
            yield variables | {"RAY_ADDRESS": f"http://127.0.0.1:{port}"}
        finally:
            everyone = [head, *head.children(recursive=True)]
            for process in everyone:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            head.communicate()


@pytest.mark.cluster
def test_a_job_needs_the_token_and_is_retried_followed_to_its_exit_code_and_stopped(
    cluster, forget_token, tmp_path, monkeypatch, capsys
):
    scripts, run = tmp_path / "checkout" / "scripts", tmp_path / "run"
    scripts.mkdir(parents=True)
    run.mkdir()
    shutil.copy(ROOT / "scripts" / "submit.py", scripts)
    (scripts / "train.py").write_text(TRAIN)

    def submit(*arguments):
        command = [sys.executable, scripts / "submit.py", f"run.dir={run}", *arguments]
        return subprocess.Popen(command, env=cluster, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    monkeypatch.setenv("HOME", cluster["HOME"])
    for token, arguments, message in [
        ("", [], "is missing or wrong"),
        ("wrong", [], "is missing or wrong"),
        (cluster["RAY_AUTH_TOKEN"], ["--address", f"http://127.0.0.1:{free_ports(1)[0]}"], "cannot be reached"),
    ]:
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        forget_token()
        assert main(["--address", cluster["RAY_ADDRESS"], *arguments], scripts.parent) == 1
        assert message in capsys.readouterr().err

    texts = ["a=two words", "b=$(touch x); 'é' \"${HOME}\" `id` *", "c=\n\\"]
    failing = submit("--retries", "5", *texts)
    output = failing.communicate()[0]
    assert (failing.returncode, [output.count(f"start {i}") for i in range(3)]) == (7, [1, 1, 0]), output
    assert json.loads((run / "1").read_text()) == texts

    stopped = submit("--retries", "5")
    assert "start 2\n" in stopped.stdout
    stopped.send_signal(signal.SIGINT)
    assert "checkpoint written" in stopped.stdout.read()
    assert (stopped.wait(), len(list(run.iterdir()))) == (130, 3)


@pytest.mark.parametrize(
    ("endings", "code"),
    [
        ([(75, False), (143, False), (0, False)], 0),
        ([(137, False), (75, False), (75, False)], 75),
        ([(1, False)], 1),
        ([(143, True)], 143),  # by `ray job stop`
    ],
)
def test_only_lost_jobs_are_retried_and_only_so_often(endings, code, monkeypatch):
    left = list(endings)
    jobs = SimpleNamespace(submit=lambda *_: "job", follow=lambda *_: left.pop(0))
    monkeypatch.setitem(sys.modules, "distgnn.cluster.jobs", SimpleNamespace(Jobs=lambda _: jobs))
    assert (main(["--address", "http://127.0.0.1", "--retries", "2", "run.dir=s3://b/run"], ROOT), left) == (code, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--retries", "1"], "--retries needs run.dir"),
        (["--retries", "1", "run.dir=runs/x"], "--retries needs run.dir"),
        (["--address", "127.0.0.1:6379"], "the URL of the head's dashboard"),
        (["--wheel", "absent.whl"], "cannot be unpacked"),
        (["--wheel", "pure.whl"], "has no distgnn._native"),
        (["--runtime-env", "absent.yaml"], "cannot be read"),
        (["--runtime-env", "list.yaml"], "env_vars in list.yaml"),
    ],
)
def test_mistakes_are_named_before_the_cluster_is_asked(arguments, message, in_tmp_path, capsys):
    with zipfile.ZipFile("pure.whl", "w") as wheel:
        wheel.writestr("distgnn/__init__.py", "")
    Path("list.yaml").write_text("env_vars: [A=1]")
    assert main(["--address", f"http://127.0.0.1:{free_ports(1)[0]}", *arguments], ROOT) == 2
    assert message in capsys.readouterr().err
