"""python -m benchmarks.epoch SOURCE SETTINGS: print the seconds of a Loader's second epoch. SETTINGS is JSON."""

import json
import sys

import feedmill.torch
from benchmarks.peers.loading import time_second_epoch

source, settings = sys.argv[1:]
loader = feedmill.torch.Loader(source, **json.loads(settings))
time_second_epoch(lambda: loader)
