"""`python run.py ...` in a checkout is the installed `lifelong ...` command."""

import sys

from lifelong_cli.main import main

if __name__ == "__main__":
    sys.exit(main())
