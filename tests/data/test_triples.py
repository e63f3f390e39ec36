import numpy as np
import pytest

from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError
from tests.data.stores import edges_of
from tests.data.tables import config_of

TRIPLES = [(f"/m/{a}", f"/rel/{'xyz'[r]}", f"/m/{b}") for a, r, b in np.ndindex(9, 3, 9) if (a + r * b) % 2 == 0]


def prepared(folder, lines, task="link", **keys):
    return prepare_store(config_of(folder, None, "\n".join(lines), cache=str(folder), **keys), task)


def named(store, ends, relations):
    src, dst = (store.ids(nodes).to_pylist() for nodes in ends.T)
    return sorted(zip(src, np.array(store.relation_names)[relations].tolist(), dst, strict=True))


def splits_of(store):
    return {name: named(store, seeds.nodes, seeds.relations) for name, seeds in store.seeds.items()}


@pytest.mark.parametrize(
    "header",
    [
        "head,relation,tail",
        "Subject;Predicate;Object",
        "h\tr\tt",
        "source,rel,target",
        "head_id,relation_id,tail_id",
    ],
)
def test_triples_are_recognised_and_those_of_two_nodes_are_drawn_into_one_split(tmp_path, header):
    separator = next((mark for mark in ",;" if mark in header), "\t")
    splits = splits_of(prepared(tmp_path, [header, *map(separator.join, TRIPLES + TRIPLES[:5])]))
    assert sorted(triple for split in splits.values() for triple in split) == sorted(TRIPLES)
    pairs = [{frozenset(triple[::2]) for triple in split} for split in splits.values()]
    assert min(map(len, pairs)) > 0
    assert sum(map(len, pairs)) == len(set.union(*pairs))


def test_a_given_split_holds_for_each_triple_and_the_graph_has_only_the_training_ones(tmp_path):
    rows = [
        "a,likes,b,train",
        "a,knows,b,test",
        "b,likes,a,valid",
        "c,likes,c,train",
        "c,knows,a,train",
        "c,knows,a,test",
    ]
    store = prepared(tmp_path, ["head,relation,tail,split", *rows])
    train = [("a", "likes", "b"), ("c", "likes", "c")]
    test = [("a", "knows", "b"), ("c", "knows", "a")]
    assert splits_of(store) == {"train": train, "valid": [("b", "likes", "a")], "test": test}
    is_forward = store.graph.relations < 2
    assert named(store, edges_of(store)[is_forward], store.graph.relations[is_forward]) == train
    assert "warning: splits overlap in 1 triples; each went to the later one" in store.notes


def test_triples_without_a_header_are_asked_about(tmp_path):
    lines = list(map("\t".join, TRIPLES))
    with pytest.raises(ConfigError, match=r"If its rows are triples, set data\.relation=relation"):
        prepared(tmp_path, lines)
    splits = splits_of(prepared(tmp_path, lines, relation="relation"))
    assert sorted(triple for split in splits.values() for triple in split) == sorted(TRIPLES)


def test_relations_can_be_ignored(tmp_path):
    lines = ["head,relation,tail", *(f"{i},{'ab'[i % 2]},{(i * 7 + 1) % 40}" for i in range(40))]
    assert prepared(tmp_path, lines, relation="none").relation_names == ["edge"]
