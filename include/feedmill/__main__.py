from feedmill.cli import console

raise SystemExit(console())
