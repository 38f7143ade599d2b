"""Convert the JSON report of `pip install` to a constraints file. `make lock` runs this."""

import json
import sys
from pathlib import Path

report_path, constraints_path = map(Path, sys.argv[1:])
pins = [
    f"{item['metadata']['name'].lower()}=={item['metadata']['version']}\n"
    for item in json.loads(report_path.read_bytes())["install"]
    if not item["is_direct"]
]
header = "# The versions that `make` installs. `make lock` renews them.\n"
constraints_path.write_text(header + "".join(sorted(pins)))
