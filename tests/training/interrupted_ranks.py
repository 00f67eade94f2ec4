"""Under torchrun: `KEEP train ...` stops after the third checkpoint, copies it to KEEP/kept, and resumes."""

import contextlib
import shutil
import sys
from pathlib import Path

from plotllm.cli import main
from plotllm.training.resuming import Checkpoints

keep, save = Path(sys.argv.pop(1)), Checkpoints.save


def save_and_stop(self, step):
    save(self, step)
    if step == 3:
        if self.ranks.leads:
            shutil.copytree(self.folder, keep / "kept")
        raise InterruptedError


Checkpoints.save = save_and_stop
with contextlib.suppress(InterruptedError):
    main()
main()
