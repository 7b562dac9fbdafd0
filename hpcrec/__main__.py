import sys

from hpcrec.cli.main import main

sys.exit(main())
