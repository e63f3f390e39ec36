"""The same as `distgnn train`: python scripts/train.py config=NAME_OR_FILE key=value ..."""

import sys

from distgnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
