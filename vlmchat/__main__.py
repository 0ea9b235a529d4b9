import sys

from vlmchat.cli import main

sys.exit(main())
