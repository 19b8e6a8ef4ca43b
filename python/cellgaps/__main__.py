"""`python -m cellgaps` runs the command line."""

from cellgaps.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
