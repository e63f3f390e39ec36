import itertools
import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from filelock import FileLock

from distgnn.errors import ConfigError, DataError
from distgnn.graph.folder import write_folder
from distgnn.storage import Bucket, StorageError, client, is_url, local

needs_server = pytest.mark.cluster


def make_folder(path, size=100, seed=0):
    with write_folder(path) as folder:
        folder.add("big", np.random.default_rng(seed).integers(0, 256, size, np.uint8))
        folder.add("../empty", np.zeros(0))
    return path


def files(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def overwrite(bucket, name, data):
    assert bucket.swap(name, data, bucket.read(name)[1])


def test_urls_are_told_from_paths_and_keep_their_text():
    assert [is_url(x) for x in ("s3://b/x", "gs://b", "s3:/b", "runs/s3://b", Path("s3://b"))] == [1, 1, 0, 0, 0]
    assert pickle.loads(pickle.dumps(Bucket("S3://b//x#y?/") / "z 1")).url == "s3://b/x#y?/z 1"


@pytest.mark.parametrize("url", ["s3://", "s3:///x", "gs://b/x", "https://host/b", "s3://key:secret@b", "s3://b/../x"])
def test_other_urls_are_refused(url):
    with pytest.raises(ConfigError, match="s3://BUCKET/FOLDER"):
        Bucket(url)


def test_a_missing_boto3_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(StorageError, match=r"distgnn\[s3\]"):
        Bucket("s3://b/x").has_folder()


@needs_server
def test_two_processes_download_one_folder_whole_without_derived_or_absent_files(bucket, tmp_path):
    source = make_folder(tmp_path / "source", size=17 << 20)  # three chunks
    manifest = json.loads((source / "manifest.json").read_text())
    manifest["arrays"]["elsewhere"] = {"file": "9.bin", "sha256": "", "absent": True}
    (source / "manifest.json").write_text(json.dumps(manifest))
    make_folder(source / "derived")
    assert not bucket.has_folder()
    bucket.upload_folder(source)
    assert (bucket.has_folder(), (bucket / "derived").entries()) == (True, {})
    assert json.loads(bucket.read("manifest.json")[0]) == manifest

    copy = tmp_path / "cache" / "copy"
    (tmp_path / "cache" / ".copy.download" / "left by a kill").mkdir(parents=True)
    code = "import sys, pathlib, distgnn.storage as s; s.Bucket(sys.argv[1]).download_folder(pathlib.Path(sys.argv[2]))"
    others = [subprocess.Popen([sys.executable, "-c", code, bucket.url, copy]) for _ in range(2)]
    assert [other.wait() for other in others] == [0, 0]
    assert files(copy) == files(source)
    assert [path.name for path in copy.parent.iterdir() if path.is_dir()] == ["copy"]


@needs_server
def test_many_chunks_arrive_in_order_though_answers_break_off(bucket, tmp_path, monkeypatch):
    from botocore.exceptions import ResponseStreamingError
    from botocore.response import StreamingBody

    bucket.upload_folder(source := make_folder(tmp_path / "source", size=2950))
    monkeypatch.setattr("distgnn.storage.bucket.CHUNK_BYTES", 100)
    read, reads, broken = StreamingBody.read, itertools.count(), {5, 20}

    def read_or_break(body):
        if next(reads) in broken:
            raise ResponseStreamingError(error="reset")
        return read(body)

    monkeypatch.setattr(StreamingBody, "read", read_or_break)
    bucket.download_folder(tmp_path / "copy")
    assert files(tmp_path / "copy") == files(source)
    reads, broken = itertools.count(), range(5, 1000)
    with pytest.raises(StorageError, match=r"0\.bin: .* stopped answering"):
        bucket.download_folder(tmp_path / "second")
    assert not (tmp_path / "second").exists()


@needs_server
def test_a_copy_is_kept_until_the_folder_changes_and_other_files_are_never_replaced(bucket, tmp_path):
    bucket.upload_folder(make_folder(tmp_path / "first"))
    bucket.download_folder(copy := tmp_path / "copy")
    (copy / "derived").mkdir()
    bucket.download_folder(copy)
    assert (copy / "derived").exists()
    bucket.upload_folder(make_folder(tmp_path / "second", seed=1))
    bucket.download_folder(copy)
    assert (files(copy), (copy / "derived").exists()) == (files(tmp_path / "second"), False)
    (tmp_path / "mine" / "thesis").mkdir(parents=True)
    with pytest.raises(DataError, match="holds other files"):
        bucket.download_folder(tmp_path / "mine")
    assert (tmp_path / "mine" / "thesis").exists()


@needs_server
def test_an_upload_that_breaks_off_leaves_no_manifest(bucket, tmp_path):
    bucket.upload_folder(make_folder(tmp_path / "first"))
    second = make_folder(tmp_path / "second", seed=1)
    (second / "1.bin").unlink()
    with pytest.raises(DataError, match=r"1\.bin cannot be read"):
        bucket.upload_folder(second)
    assert bucket.has_folder()  # found before anything was touched
    (second / "1.bin").mkdir()
    with pytest.raises(DataError, match=r"1\.bin cannot be read"):
        bucket.upload_folder(second)
    assert not bucket.has_folder()


@needs_server
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda bucket: overwrite(bucket, "0.bin", bytes(100)), "0.bin does not match its checksum"),
        (lambda bucket: bucket.delete("1.bin"), "1.bin is missing"),
        (lambda bucket: bucket.delete("manifest.json"), "has no manifest.json"),
        (lambda bucket: overwrite(bucket, "manifest.json", b'{"arr'), "cannot be read"),
        (lambda bucket: overwrite(bucket, "manifest.json", b'{"arrays": [1]}'), "malformed"),
        (
            lambda bucket: overwrite(bucket, "manifest.json", b'{"arrays": {"a": {"file": "../x", "sha256": ""}}}'),
            "names the file '../x'",
        ),
    ],
)
def test_a_damaged_folder_is_named_and_nothing_of_it_appears(bucket, tmp_path, damage, message):
    bucket.upload_folder(make_folder(tmp_path / "source"))
    damage(bucket)
    with pytest.raises(DataError, match=message) as caught:
        bucket.download_folder(tmp_path / "cache" / "copy")
    assert bucket.url in str(caught.value)
    assert [path for path in tmp_path.glob("cache/*") if path.suffix != ".lock"] == []


@needs_server
def test_a_frozen_download_of_another_process_is_not_waited_for_forever(bucket, tmp_path, monkeypatch):
    bucket.upload_folder(make_folder(tmp_path / "source"))
    monkeypatch.setattr(local, "STALLED_SECONDS", 0.1)
    with FileLock(tmp_path / ".copy.download.lock"), pytest.raises(StorageError, match="without progress"):
        bucket.download_folder(tmp_path / "copy")


@needs_server
def test_a_missing_bucket_and_bad_credentials_are_told_from_a_missing_folder(bucket, monkeypatch):
    with pytest.raises(StorageError, match=r"s3://absent/x.* has no such bucket"):
        Bucket("s3://absent/x").has_folder()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match="refused the credentials"):
        bucket.has_folder()
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    for name in [
        name for name in os.environ if name.startswith(("AWS_ACCESS", "AWS_SECRET", "AWS_CONTAINER", "AWS_WEB"))
    ]:
        monkeypatch.delenv(name)
    with pytest.raises(StorageError, match="no credentials were found"):
        bucket.has_folder()


@needs_server
def test_an_endpoint_that_is_closed_or_silent_is_named(bucket, monkeypatch):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint := f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(StorageError, match=f"{endpoint} cannot be reached.*timeout"):
            bucket.has_folder()
    with pytest.raises(StorageError, match=f"{endpoint} cannot be reached.*connect"):
        bucket.has_folder()


@needs_server
def test_a_large_object_goes_up_in_parts_and_only_on_its_condition(bucket):
    first, second = (np.random.default_rng(seed).bytes(9 << 20) for seed in (0, 1))
    tag = bucket.swap("large", first, None)
    assert tag.endswith('-2"')  # the tag of an object of two parts
    assert [bucket.swap("large", second, wrong) for wrong in (None, f'"{"0" * 32}"')] == [None, None]
    assert bucket.read("large") == (first, tag)
    tag = bucket.swap("large", second, tag)
    assert bucket.read("large") == (second, tag)


@pytest.mark.parametrize("conflicts", [2, 9])
def test_a_conflict_is_tried_again_and_never_taken_for_a_failed_condition(monkeypatch, conflicts):
    from botocore.exceptions import ClientError

    answer = {"Error": {"Code": "ConditionalRequestConflict"}, "ResponseMetadata": {"HTTPStatusCode": 409}}
    s3 = Mock(put_object=Mock(side_effect=[ClientError(answer, "PutObject")] * conflicts + [{"ETag": "new"}]))
    monkeypatch.setattr(client, "_shared_client", lambda *_: s3)
    monkeypatch.setattr("distgnn.storage.bucket.CONFLICT_PAUSES", (0, 0, 0))
    if conflicts == 2:
        assert Bucket("s3://b/run").swap("name", b"data", "old") == "new"
    else:
        with pytest.raises(StorageError, match="other writes keep getting in its way"):
            Bucket("s3://b/run").swap("name", b"data", "old")
