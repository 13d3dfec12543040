"""python -m tests.safety.fuzz [--first SEED] [--count N] [--step N] [--verbose]"""

import argparse
import collections
import faulthandler
import logging
import resource
import sys
import traceback

from tests.safety import fuzz

MEMORY_CAP = 2 << 30
HANG_IN_SECONDS = 60

parser = argparse.ArgumentParser(description=fuzz.__doc__)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--count", type=int, default=100_000)
parser.add_argument("--step", type=int, default=1, help=f"{len(fuzz.TARGETS)} keeps to one target")
parser.add_argument("--verbose", action="store_true", help="print each seed, and each traceback")
options = parser.parse_args()

resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
faulthandler.enable()
logging.disable()
tally = collections.Counter()
for seed in range(options.first, options.first + options.count * options.step, options.step):
    faulthandler.dump_traceback_later(HANG_IN_SECONDS, exit=True)
    if options.verbose:
        print(seed, flush=True)
    try:
        tally[fuzz.try_case(seed)] += 1
    except Exception as error:
        tally["failed"] += 1
        print(seed, fuzz.target_of(seed).__name__, ascii(fuzz.describe(error)), flush=True)
        if options.verbose:
            traceback.print_exc()
print(f"{tally.total()} damaged files: {dict(tally)}")
sys.exit(bool(tally["failed"]))
