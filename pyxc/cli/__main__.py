from pyxc.cli import main

raise SystemExit(main())
