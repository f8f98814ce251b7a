import sys

from podconform.cli import main

sys.exit(main())
