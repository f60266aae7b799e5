"""Sandboxes for AI agents: the client for hutchd.

with hutch.Sandbox(allow=["api.example.com"]) as box:
    print(box.run("python3 job.py").stdout)

Each class has a twin for asyncio, such as `AsyncSandbox`. Results are in `hutch.types`.
"""

from . import errors as errors
from . import types as types
from ._async.client import AsyncClient as AsyncClient
from ._async.files import AsyncFiles as AsyncFiles
from ._async.files import AsyncWatch as AsyncWatch
from ._async.process import AsyncProcess as AsyncProcess
from ._async.sandbox import AsyncSandbox as AsyncSandbox
from ._error import HutchWarning as HutchWarning
from ._output import CommandFailed as CommandFailed
from ._output import CommandTimedOut as CommandTimedOut
from ._output import Line as Line
from ._output import Output as Output
from ._output import Result as Result
from ._sync.client import Client as Client
from ._sync.files import Files as Files
from ._sync.files import Watch as Watch
from ._sync.process import Process as Process
from ._sync.sandbox import Sandbox as Sandbox
from ._version import __version__ as __version__
from .errors import *  # noqa: F403
