"""What the names of a database's tables and columns say."""

import re
from typing import NamedTuple

from distgnn.data.tables.names import words_of

ID_WORDS = ("id", "uuid", "guid", "key", "pk", "fk", "sk")
CODE_WORDS = ("code", "no", "nr", "num", "number", "sku", "isbn", "iata", "email", "username", "slug")
NOT_GLUED = r"(pa|val|gr|b|vo|ap|qu|br|ac|sol|lu|ro|m|k|a|lip|dr|cov)id$|(hoc|mon|tur|joc|whis)key$"
TABLE_NOISE = ("dim", "fact", "fct", "tbl", "table", "dataset", "info", "data", "dbo", "public", "raw", "stg", "master")
IRREGULAR = {"people": "person", "children": "child", "men": "man", "women": "woman"}

PEOPLE = "user customer client person member account player contact"
STAFF = "employee staff worker agent"
ROLES = {  # the words of a column, and the tables that it then may mean. An empty name is the column's own table.
    "buyer seller owner author sender receiver recipient payer payee follower followee friend host guest reviewer "
    "editor creator by referrer winner loser borrower lender caller inviter invitee beneficiary "
    "holder": f"{PEOPLE} {STAFF}",
    "manager supervisor boss reports rep representative salesperson assignee assigned": f"{STAFF} user person",
    "via carrier": "shipper carrier",
    "home away opponent": "team club",
    "parent reply related previous next original duplicate": "",
}
ATTRIBUTES = "type status state kind level class category group channel source reason method mode tier gender language"

BIRTH = "dob birth birthday birthdate born dateofbirth"
CREATION = (
    "created creation create inserted added placed ordered posted booked occurred event registered signup joined join"
)
REVISION = "last latest recent final lastlogin lastseen updated update modified edited edit changed synced loaded"
LATER = (
    "shipped ship shipping delivered delivery due required closed close end ended finish finished completed completion "
    "cancelled canceled cancellation returned return refunded deleted expiry expires expiration resolved paid approved "
    "until churn churned death died termination terminated left estimated next arrival dropoff checkout "
    "discharged discharge settled settlement cleared answered"
)
ENDED = (
    "closed churned churn cancelled canceled terminated deleted inactive deactivated suspended blocked banned expired "
    "deceased dead died discontinued defaulted lapsed completed withdrawn"
)


class ColumnName(NamedTuple):
    """homeTeamId has the `stem` home team and the `suffix` id. A name without such a suffix is all stem."""

    stem: tuple[str, ...]
    suffix: str | None
    is_plural: bool

    @classmethod
    def of(cls, spelled: str) -> "ColumnName":
        words, suffix = words_of(spelled) or [""], None
        glued = re.fullmatch(r"(.{2,}?)(uuid|id|key)", words[-1])
        if words[-1] in (*ID_WORDS, *CODE_WORDS):
            suffix = words.pop()
        elif words[0] in ("id", "fk"):
            suffix = words.pop(0)
        elif glued and not re.fullmatch(rf"(in|un|pre|hy|and|hu|li|f|ma|ra|a)?({NOT_GLUED})", words[-1]):
            words[-1], suffix = glued.groups()
        is_plural = suffix is None and re.search(r"[^su]s$", words[-1]) is not None
        return cls(tuple(map(root_of, [word for word in words if len(word) > 1] or words)), suffix, is_plural)

    def endings(self) -> list[str]:
        """The stem, and then its last words, each run together: hometeam, team."""
        return ["".join(self.stem[start:]) for start in range(len(self.stem))]


def root_of(word: str) -> str:
    """The same for a word and its plural: movie and movies, category and categories, status and statuses."""
    word = IRREGULAR.get(word, word)
    return re.sub(r"y$", "i", word.rstrip("es") or word)


def roots_of(words: str) -> set[str]:
    return set(map(root_of, words.split()))


def table_names(name: str) -> list[str]:
    """What columns may call a table, the surest first: in full, without words such as dim or info, by its last word."""
    words = words_of(name) or [name]
    telling = [word for word in words if word not in TABLE_NOISE] or words
    return ["".join(map(root_of, some)) for some in (words, telling, telling[-1:])]


def has_word(spelled: str, words: str) -> bool:
    """Also where the name runs on into date or time, as shipdate does."""
    found = {re.sub(r"(?<=.)(date|time|at)$", "", word) for word in words_of(spelled)} | set(words_of(spelled))
    return not found.isdisjoint(words.split())
