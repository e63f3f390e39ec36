"""What is inferred of a database's ids, links, times and roles, on the layouts that real ones have."""

import numpy as np
import pytest

from distgnn.data.database.survey import infer_task
from distgnn.data.database.target import label_columns
from distgnn.errors import ConfigError, DataError
from tests.data.databases import SHOP, config_of, surveyed

RNG = np.random.default_rng(0)


def ids(count, first=1):
    return np.arange(first, first + count)


def keys(of, count=300):
    return RNG.choice(of, count)


def dates(count=300, start="2020-01-01"):
    return np.datetime64(start, "s") + np.sort(RNG.integers(0, 400 * 86_400, count))


def labels(count=300):
    return RNG.integers(0, 2, count)


def found(schemas, key):
    return {name: schema[key] for name, schema in schemas.items() if schema[key]}


def test_a_trading_company_with_roles_and_several_dates(tmp_path):
    codes, ordered = [f"C{i:03}X" for i in range(40)], dates()
    tables = {
        "Customers": {"CustomerID": codes, "PostalCode": ids(40), "label": labels(40)},
        "Employees": {"EmployeeID": ids(9), "BirthDate": dates(9, "1960-01-01"), "HireDate": dates(9, "2015-01-01")}
        | {"ReportsTo": [2.0, None, 2, 2, 2, 5, 5, 2, 5]},
        "Shippers": {"ShipperID": ids(3), "Phone": ["a", "b", "c"]},
        "Categories": {"CategoryID": ids(8)},
        "Products": {"ProductID": ids(77), "CategoryID": keys(ids(8), 77), "UnitsOnOrder": keys(ids(77), 77)},
        "Orders": {"OrderID": ids(300, 10248), "CustomerID": keys(codes), "EmployeeID": keys(ids(9))}
        | {"RequiredDate": ordered + 9, "OrderDate": ordered, "ShippedDate": ordered + 5, "ShipVia": keys(ids(3))},
        "Order Details": {"OrderID": keys(ids(300, 10248)), "ProductID": keys(ids(77)), "Quantity": keys(ids(77))},
    }
    schemas, _ = surveyed(tmp_path, tables)
    assert found(schemas, "links") == {
        "Employees": {"reportsto": "Employees"},
        "Order Details": {"orderid": "Orders", "productid": "Products"},
        "Orders": {"customerid": "Customers", "employeeid": "Employees", "shipvia": "Shippers"},
        "Products": {"categoryid": "Categories"},
    }
    assert found(schemas, "time") == {"Employees": "hiredate", "Orders": "orderdate"}
    assert schemas["Order Details"]["id"] is None


def test_a_forum_whose_ids_are_all_called_id(tmp_path):
    created = dates()
    tables = {
        "users": {"Id": ids(60), "AccountId": ids(60, 9000), "CreationDate": dates(60), "LastAccessDate": dates(60)},
        "posts": {"Id": ids(300), "OwnerUserId": keys(ids(60)), "PostTypeId": keys(ids(7)), "ParentId": keys(ids(300))}
        | {"AcceptedAnswerId": keys(ids(300)), "CreationDate": created, "ClosedDate": created + 7},
        "postLinks": {"Id": ids(90), "PostId": keys(ids(300), 90), "RelatedPostId": keys(ids(300), 90)},
        "votes": {"Id": ids(500), "UserId": keys(ids(60), 500), "VoteTypeId": keys(ids(9), 500), "Date": dates(500)},
        "engagement": {"OwnerUserId": keys(ids(60)), "timestamp": created, "contribution": labels()},
    }
    schemas, survey = surveyed(tmp_path, tables, "data.target=engagement")
    assert found(schemas, "links") == {
        "engagement": {"owneruserid": "users"},
        "postLinks": {"postid": "posts", "relatedpostid": "posts"},
        "posts": {"owneruserid": "users", "parentid": "posts", "acceptedanswerid": "posts"},
        "votes": {"userid": "users"},
    }
    assert found(schemas, "time") == {
        **dict.fromkeys(("posts", "users"), "creationdate"),
        **{"votes": "date", "engagement": "timestamp"},
    }
    assert schemas["engagement"]["role"] == "questions"
    assert label_columns(survey.sources["engagement"], survey.schemas("node")["engagement"], True) == ["contribution"]


def test_ids_that_are_not_named_after_their_tables(tmp_path):
    trials, airports = [f"NCT{i:05}" for i in range(50)], ["OSL", "LIM", "ZRH", "NRT"]
    tables = {
        "studies": {"nct_id": trials, "start_date": dates(50), "completion_date": dates(50), "label": labels(50)},
        "designs": {"nct_id": trials[:30], "masking": keys(ids(3), 30)},
        "UserInfo": {"UserID": ids(40), "UserAgentID": keys(ids(15), 40)},
        "airports": {"iata": airports, "height": ids(4)},
        "dim_categories": {"category_key": ids(5)},
        "visits": {"nct_id": keys(trials), "userid": keys(ids(40)), "origin": keys(airports)}
        | {"id_category": keys(ids(5)), "year": keys(ids(40)), "users": keys(ids(40))},
    }
    schemas, _ = surveyed(tmp_path, tables)
    named = {"studies": "nct_id", "UserInfo": "userid", "airports": "iata", "dim_categories": "category_key"}
    assert found(schemas, "id") == named
    assert schemas["designs"]["links"] == {"nct_id": "studies"}
    visited = {"nct_id": "studies", "userid": "UserInfo", "origin": "airports", "id_category": "dim_categories"}
    assert schemas["visits"]["links"] == visited
    assert schemas["studies"]["time"] == "start_date"


MATCHES = {
    "teams": {"id": ids(6), "label": [0, 1] * 3},
    "users": {"id": ids(8)},
    "matches": {"id": ids(300), "home_team": keys(ids(6)), "awayTeamId": keys(ids(6)), "buyer_id": keys(ids(8))},
}


def test_two_keys_into_one_table_and_a_role(tmp_path):
    schemas, _ = surveyed(tmp_path, MATCHES)
    assert schemas["matches"]["links"] == {"home_team": "teams", "awayteamid": "teams", "buyer_id": "users"}


@pytest.mark.parametrize(
    "column", ["year", "quantity", "status_id", "zip_code", "num_teams", "grid", "home_score", "buyer_age"]
)
def test_values_that_happen_to_fit_make_no_link(tmp_path, column):
    tables = MATCHES | {"matches": {"id": ids(300), "team_id": keys(ids(6)), column: keys(ids(6))}}
    assert surveyed(tmp_path, tables)[0]["matches"]["links"] == {"team_id": "teams"}


def test_a_name_that_ends_like_a_key_needs_values_that_fit(tmp_path):
    others = {"is_guest": labels(), "stripe_user_id": keys(ids(8, 7000)), "last_user_id": keys(ids(12))}
    tables = MATCHES | {"matches": {"id": ids(300), "team_id": keys(ids(6))} | others}
    assert surveyed(tmp_path, tables)[0]["matches"]["links"] == {"team_id": "teams", "last_user_id": "users"}


def test_an_unsure_link_is_refused_with_the_key_that_settles_it(tmp_path):
    tables = MATCHES | {"matches": {"id": ids(300), "team_id": keys(ids(6)), "sponsor_id": keys(ids(6))}}
    with pytest.raises(ConfigError, match=r"Set (data.schema.matches.links.sponsor_id)=teams.* or \1=none"):
        surveyed(tmp_path, tables)
    for given, expected in (("Users", {"sponsor_id": "users"}), ("none", {})):
        schemas, _ = surveyed(tmp_path, tables, f"data.schema.matches.links.sponsor_id={given}")
        assert schemas["matches"]["links"] == {"team_id": "teams"} | expected


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        (["updated_at", "created_at"], "created_at"),
        (["date_of_birth"], None),
        (["purchase_timestamp", "approved_at", "estimated_delivery_date"], "purchase_timestamp"),
        (["t_dat"], "t_dat"),
        (["paid_at"], "paid_at"),
        (["last_modified"], "last_modified"),
        (["seen", "heard"], ConfigError),
    ],
)
def test_a_rows_time_is_when_it_came_to_be(tmp_path, columns, time):
    tables = MATCHES | {"matches": {"id": ids(300), "team_id": keys(ids(6))} | {name: dates() for name in columns}}
    if time is ConfigError:
        with pytest.raises(ConfigError, match=r"data\.schema\.matches\.time=seen or data\.schema\.matches\.time=heard"):
            surveyed(tmp_path, tables)
    else:
        assert surveyed(tmp_path, tables)[0]["matches"]["time"] == time


def test_other_questions_stay_out_unless_they_are_asked_for(tmp_path):
    months = np.repeat(np.arange("2024-01", "2024-04", dtype="datetime64[M]"), 8).astype("datetime64[D]")
    tables = SHOP | {"spend": SHOP["churn"].replace("label", "amount"), "stores": "store_id\n1\n"}
    assert surveyed(tmp_path, tables, "data.target=churn")[1].left_out == {
        "spend": "questions",
        "stores": "not linked to churn",
    }
    tables["ltv"] = {"customer_id": keys(ids(4, 7), 24), "timestamp": months, "ltv": RNG.random(24)}
    assert surveyed(tmp_path, tables, "data.target=churn")[1].left_out["ltv"] == "questions"
    assert "ltv" in surveyed(tmp_path, tables, "data.target=churn", "data.schema.ltv.skip=false")[0]


def test_stray_files_are_passed_over_and_parts_are_one_table(tmp_path):
    header, *rows = SHOP["orders"].splitlines(keepends=True)
    parts = {f"orders/part-{i}.csv": header + row for i, row in enumerate(rows)}
    strays = dict.fromkeys(["README.txt", "schema.sql", "er.png", ".hidden.csv", "~$orders.csv", "run/a.json"], "x y\n")
    others = {"run/metrics.csv": "step\n1\n", "empty.csv": "", "orders/_SUCCESS.crc": ""}
    schemas, survey = surveyed(tmp_path, SHOP | {"orders": None} | parts | strays | others)
    assert list(schemas) == ["churn", "customers", "orders", "products"]
    assert survey.sources["orders"].values.spool.count == 5
    assert survey.strays == ["README.txt", "empty.csv", "er.png", "run", "schema.sql"]
    with pytest.raises(DataError, match="both the table orders"):
        surveyed(tmp_path, SHOP)


def test_a_label_is_never_taken_for_the_time(tmp_path):
    laps = {"id": ids(300), "team_id": keys(ids(6)), "time": RNG.random(300)}
    schemas, _ = surveyed(tmp_path, MATCHES | {"matches": laps}, "data.target=matches", "data.label=time")
    assert schemas["matches"]["time"] is None


RATED = "customer_id,product_id,stars\n7,7,1\n7,8,5\n8,7,3\n"


@pytest.mark.parametrize(
    ("given", "task", "role"),
    [
        ("churn", "node", "questions"),
        ("customers data.label=age", "node", "nodes"),
        ("orders data.label=quantity", "node", "nodes"),
        ("orders data.label=quantity data.src=product_id", "edge", "edges"),
        ("orders", "link", "edges"),
        ("ratings data.label=stars", "edge", "edges"),
        ("ratings", "link", "edges"),
        ("payments data.label=is_late", "node", "nodes"),
    ],
)
def test_the_targets_shape_decides_the_task(tmp_path, given, task, role):
    paid = "customer_id,time,amount,is_late\n7,2024-01-02,5,0\n7,2024-01-03,6,1\n"
    tables, keys = SHOP | {"ratings": RATED, "payments": paid}, f"data.target={given}".split()
    assert infer_task(config_of(tmp_path, tables, *keys)) == task
    assert surveyed(tmp_path, tables, *keys)[0][given.split()[0]]["role"] == role


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("data.target=chrun", "Did you mean churn"),
        ("data.schema.order.id=x", "Did you mean orders"),
        ("data.schema.orders.tiem=x", "Did you mean time"),
        ("data.schema.orders.time=when", "data.schema.orders.time needs the column 'when'"),
        ("data.schema.orders.links.quantity=customer", "Did you mean customers"),
        ("data.schema.orders.links=customers", "links.COLUMN=TABLE"),
        ("data.schema.orders.skip=maybe", "data.schema.orders.skip needs the column 'maybe'"),
        ("data.features=age", "data.schema.TABLE.features"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, key, message):
    with pytest.raises(ConfigError, match=message):
        surveyed(tmp_path, SHOP, key)
