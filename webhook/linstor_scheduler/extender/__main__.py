from linstor_scheduler.extender.main import main

raise SystemExit(main())
