from linstor_scheduler.admission.main import main

raise SystemExit(main())
