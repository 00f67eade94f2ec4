"""Khronos's glTF validator."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

VALIDATOR = Path(sys.prefix) / "node_modules/gltf-validator"
VALIDATE = """
const [validator, ...files] = process.argv.slice(1);
Promise.all(files.map(file => require(validator).validateBytes(new Uint8Array(fs.readFileSync(file)))))
  .then(reports => console.log(JSON.stringify(reports.map(report => report.issues.messages))));
"""

needs_validator = pytest.mark.skipif(
    not (VALIDATOR.is_dir() and shutil.which("node")), reason="needs gltf-validator: see .ci/run"
)


def errors_in(files):
    run = subprocess.run(["node", "-e", VALIDATE, VALIDATOR, *files], capture_output=True, check=True)
    reports = zip(files, json.loads(run.stdout), strict=True)
    return [(file.name, each) for file, report in reports for each in report if each["severity"] == 0]
