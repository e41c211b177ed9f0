from stagewise.cli.main import run

raise SystemExit(run())
