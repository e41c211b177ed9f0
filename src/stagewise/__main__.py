from stagewise.cli.main import main

raise SystemExit(main())
