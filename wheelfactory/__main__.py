from wheelfactory.cli import main

raise SystemExit(main())
