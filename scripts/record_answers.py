"""Keeps what the controller on this machine answers, for a database fixture.

usage: record_answers.py NOTAFTER DIR
"""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

COMMANDS = [
    "cluster list",
    "node list",
    "node show prod/cp-1",
    "node show prod/lost",
    "maintenance show prod",
    "maintenance show lab",
    "audit list",
    "audit verify",
]
# These depend on today's date, or on the controller that answers and its settings.
PASSING_FIELDS = {"health", "nextAttemptAt", "owner", "problems"}
PASSING_SERIES = ["_age_", "_available", "_overdue_", "_discovery_"]


def lasting(fields: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if key not in PASSING_FIELDS}


def record(notafter: str, out: Path) -> None:
    answers: dict[str, object] = {}
    for command in COMMANDS:
        printed = subprocess.check_output([notafter, *command.split(), "-o", "json"])
        answers[command] = json.loads(printed, object_hook=lasting)
    (out / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = direct.open("http://127.0.0.1:9464/metrics").read().decode().splitlines(keepends=True)
    series = [line for line in lines if "tenant_cluster=" in line]
    kept = [line for line in series if not any(part in line for part in PASSING_SERIES)]
    (out / "series.txt").write_text("".join(kept))


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
