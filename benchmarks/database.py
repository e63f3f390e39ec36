"""Time and peak memory of importing the generated shop's database, with nothing but its folder and target given."""

import tempfile

from benchmarks import harness, shop_data
from benchmarks.tables import FIGURES, timed_import


def main() -> None:
    folder = shop_data.tables(shop_data.parser(__doc__).parse_args())
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        keys = shop_data.data_keys(folder, "customers") | {"data.cache": cache}
        store, figures = timed_import([f"{key}={value}" for key, value in keys.items()])
    gigabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
    harness.print_machine()
    harness.print_table(
        ["Rows", "Edges", "Parquet files", *FIGURES],
        [[f"{store.num_nodes:,}", f"{store.num_edges:,}", f"{gigabytes:.1f} GB", *figures]],
    )


if __name__ == "__main__":
    main()
