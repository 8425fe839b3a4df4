from feedmill.cli import main

raise SystemExit(main())
