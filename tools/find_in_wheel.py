"""Prints the include folder of an installed wheel: find_in_wheel.py FOLDER HEADER."""

import sys
from pathlib import Path

folder, header = sys.argv[1:]
for root in sys.path:
    if Path(root, folder, header).is_file():
        print(Path(root, folder).resolve())
        break
else:
    sys.exit(1)
