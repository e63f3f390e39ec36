import shutil
from dataclasses import replace

import pytest

from distgnn import Scorer, predict, train
from distgnn.api import store_spec_of
from distgnn.cluster.trained_on import TrainedOn
from distgnn.errors import DataError
from distgnn.training.folder.run_copy import reading
from tests.support import SMALL, records, tiny_ogb, weights
from tests.training.learned import keys_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("in_tmp_path")]


def test_a_run_on_s3_resumes_to_the_same_bits_and_seeds_the_next_night(bucket):
    whole, url = train(None, SMALL), (bucket / "run").url
    assert train(None, SMALL | {"run.dir": url, "run.max_steps": 11}).run_dir == url
    assert train(None, {"resume": url, "run.max_steps": None}).test == whole.test
    with reading(url) as copy:
        assert (weights(copy), records(copy)) == (weights(whole.run_dir), records(whole.run_dir))
    assert Scorer(url).score([7]) == Scorer(whole.run_dir).score([7])
    nights = [train(None, SMALL | {"train.init_from": start, "run.max_steps": 2}) for start in (url, whole.run_dir)]
    assert weights(nights[0].run_dir) == weights(nights[1].run_dir)


def test_a_store_on_s3_serves_a_host_that_lacks_the_input(bucket, tmp_path, monkeypatch):
    spec = store_spec_of(None, {"data.path": tiny_ogb(tmp_path / "in"), "data.cache": bucket.url})
    fingerprint, durable = spec.obtain().fingerprint, spec.durable()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    assert spec.obtain().path.name.startswith("s3-")  # fetched, not prepared again
    shutil.rmtree(tmp_path / "in")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "third"))
    assert (spec.missing_input(), durable.missing_input()) == (tmp_path / "in", None)
    assert durable.obtain().fingerprint == fingerprint
    resumed = replace(spec, trained_on=TrainedOn(fingerprint, {}, spec.config))
    assert resumed.obtain().fingerprint == fingerprint

    tiny_ogb(tmp_path / "in", train=9)
    assert spec.obtain().fingerprint != fingerprint
    unused = spec.local_cache / f"s3-{'0' * 12}"
    unused.mkdir()
    fetched = spec.obtain().path
    assert not unused.exists()
    assert len(set(spec.local_cache.glob("s3-*/")) - {fetched}) == 1  # this process still holds the earlier one
    with pytest.raises(DataError, match="holds no store"):
        train(None, SMALL | {"data.path": (bucket / "none").url})


def test_learned_vectors_on_s3_resume_predict_and_are_pruned(bucket, tmp_path):
    keys = keys_for(tmp_path) | {"train.epochs": 3, "run.checkpoint_every": 2, "run.keep_checkpoints": 3}
    whole, url = train(None, keys), (bucket / "run").url
    train(None, keys | {"run.dir": url, "run.max_steps": 6})
    assert train(None, {"resume": url, "run.max_steps": None}).test == whole.test
    local = {path.name for path in (whole.run_dir / "checkpoints" / "embeddings").iterdir()}
    assert (bucket / "run/checkpoints/embeddings").entries().keys() == local
    places = whole.run_dir, url, f"{url}/checkpoints/best.safetensors"
    found = [predict(place, "out.csv", output="embeddings").read_text() for place in places]
    assert found[0] == found[1] == found[2]
