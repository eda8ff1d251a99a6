"""`python -m gausslock`"""

import sys

from gausslock.cli.main import main

sys.exit(main())
