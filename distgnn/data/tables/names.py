"""What people call columns and values. Columns' names are compared as `plain_name`s."""

import re
from collections.abc import Iterable

END_PAIRS = (
    *(("src", "dst"), ("source", "target"), ("source", "destination"), ("src", "dest"), ("src", "tgt")),
    *(("source", "dest"), ("from", "to"), ("sender", "receiver"), ("sender", "recipient"), ("payer", "payee")),
    *(("origin", "destination"), ("orig", "dest"), ("head", "tail"), ("fromnodeid", "tonodeid"), ("u", "v")),
    *(("start_id", "end_id"), ("subject", "object"), ("subj", "obj"), ("h", "t"), ("s", "o")),
)
IDS = ("id", "node_id", "nodeid", "node", "vertex", "key")
THINGS = (
    *("account", "customer", "client", "user", "member", "merchant", "branch", "device", "card", "phone", "product"),
    *("item", "order", "invoice", "transaction", "transfer", "txn", "tx", "edge", "node", "row", "record"),
)
KINDS_OF_NODE = (  # two of these, as an edge's ends, are different things whatever their ids
    *("user", "customer", "client", "member", "visitor", "student", "patient", "account", "card", "device", "author"),
    *("item", "product", "merchant", "shop", "store", "business", "movie", "film", "book", "song", "track", "artist"),
    *("article", "paper", "video", "game", "course", "post", "tag", "ad", "drug", "gene", "disease", "recipe"),
)
RELATIONS = ("relation", "predicate", "rel", "relationship", "relation_type", "relation_id", "relation_name")
LABELS = ("label", "labels", "target", "class", "y")
EDGE_LABELS = ("label", "labels", "edge_label", "y")
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "fold")
TIMES = ("time", "timestamp", "date", "datetime", "ts")
KNOWN = {name for names in (*END_PAIRS, IDS, LABELS, SPLIT_COLUMNS, TIMES, ("weight",)) for name in names}
KNOWN -= {"h", "t", "s", "o"}  # as likely to be ids

SPLIT_WORDS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
TRUE, FALSE = ("true", "yes", "t", "y", "wahr", "vrai"), ("false", "no", "f", "n", "falsch", "faux")
MISSING = ("", "nan", "na", "n/a", "null", "#n/a", "<na>", "nat", "\\n")
NO_NUMBER = (*MISSING, "none", "-", "\u2013", "\u2014", "?", ".")  # these might be classes, but are never numbers


def words_of(spelled: str) -> list[str]:
    """home, team and id, for homeTeamID, home_team_id2 or Home Team Id."""
    return re.findall(
        r"[^\W\d_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", spelled).casefold()
    )


def stem_of(name: str) -> str:
    """user, for user_id or userid2."""
    return name if name in KINDS_OF_NODE else re.sub(r"[_\d]*(id|idx)?[_\d]*$", "", name)


def is_kind_of_node(stem: str) -> bool:
    return stem in KINDS_OF_NODE or stem in THINGS


def is_identifier(name: str) -> bool:
    """Whether a column of this name identifies something or counts rows, rather than measuring anything."""
    pattern = rf"_id$|^id_|^unnamed|^index_level_|(^|_)({'|'.join(THINGS)})_?(id|no|nr|number)$"
    return name in (*IDS, "index", "idx", "row") or bool(re.search(pattern, name))


def is_like_label(name: str, labels: Iterable[str] = ()) -> bool:
    """Such as src_label, or isfraud and from_fraud where one of the `labels` is is_fraud."""
    parts, stems = name.split("_"), [re.sub(r"^(is|has)_?(?=.{4})|_", "", label) for label in labels]
    named = name in ("labels", "target") or "label" in parts
    return named or any(stem in "".join(parts) if len(stem) > 3 else stem in parts for stem in stems)
