"""Started by the provider, in the control plane's folder, as `node SERVER TIMEOUT_SCALE [BWRAP]`."""

import resource
import sys
from pathlib import Path

from podconform.cluster.embedded.layout import Layout
from podconform.cluster.embedded.node.agent import Agent
from podconform.cluster.waiting import set_timeout_scale

# Each connection to a webhook takes two descriptors, and a desktop's soft limit is 1,024.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
set_timeout_scale(float(sys.argv[2]))
Agent(Layout(Path.cwd()), sys.argv[1], *sys.argv[3:]).run()
