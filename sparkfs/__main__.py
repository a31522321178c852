"""``python -m sparkfs`` is the ``sparkfs`` command."""

import sys

from sparkfs.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
