"""deploy/cluster.yaml, as far as Ray's cluster launcher takes it without a cloud."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import jsonschema
import pytest
import yaml

from tests.support import ROOT

CONFIG = yaml.safe_load((ROOT / "deploy" / "cluster.yaml").read_text())


def test_the_launcher_file_passes_rays_schema_and_names_its_machine_images():
    schema = json.loads((Path(find_spec("ray").origin).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(CONFIG, schema)
    assert [kind["node_config"].get("ImageId") for kind in CONFIG["available_node_types"].values()] == ["AMI_ID"] * 2


@pytest.mark.parametrize("is_head", [True, False])
def test_the_container_gets_the_token_in_its_home_and_a_worker_its_gpus(is_head, monkeypatch):
    from ray.autoscaler._private import command_runner
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH

    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    image_variables, commands = re.findall(r"^ENV (\S+)$", dockerfile, re.MULTILINE), []

    def run(command, **_):
        commands.append(command)
        return json.dumps(image_variables).encode() if ".Config.Env" in command else b"docker"

    ssh = Mock(run=run, ssh_user="ubuntu", cluster_name=CONFIG["cluster_name"])
    monkeypatch.setattr(command_runner, "SSHCommandRunner", lambda: ssh)
    runner = command_runner.DockerCommandRunner(CONFIG["docker"] | {"disable_shm_size_detection": True})
    runner.run_init(as_head=is_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    (start,) = (command for command in commands if command.startswith("docker run"))
    assert ":/home/ray/.ray/auth_token " in start
    assert ("--gpus all" in start) == (not is_head)
