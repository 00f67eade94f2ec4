"""Under torchrun: the first rank is busy for longer than torch's own timeout, which is shortened here."""

import time
from datetime import timedelta

from torch.distributed import distributed_c10d

from plotllm.ranks import Ranks

distributed_c10d.default_pg_timeout = timedelta(seconds=1)
ranks = Ranks.join("cpu")
if ranks.leads:
    time.sleep(2)
ranks.wait()
if (numbers := ranks.gather(ranks.rank)) and ranks.leads:
    print(numbers)
