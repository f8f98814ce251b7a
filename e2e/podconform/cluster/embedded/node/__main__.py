"""Started by the provider, in the control plane's folder, as `node SERVER TIMEOUT_SCALE`."""

import sys
from pathlib import Path

from podconform.cluster.embedded.layout import Layout
from podconform.cluster.embedded.node.agent import Agent
from podconform.cluster.waiting import set_timeout_scale

set_timeout_scale(float(sys.argv[2]))
Agent(Layout(Path.cwd()), server=sys.argv[1]).run()
