"""What tests cannot do on some operating systems."""

import os
import sys

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEPREFIX" in os.environ

needs_fork = pytest.mark.skipif(WINDOWS, reason="Windows has no fork")
needs_links = pytest.mark.skipif(WINDOWS, reason="an ordinary Windows account may not make symbolic links")
needs_permission_bits = pytest.mark.skipif(WINDOWS, reason="Windows has no permission bits")
needs_signals = pytest.mark.skipif(WINDOWS, reason="Windows has no POSIX signals")
needs_no_display = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a display")
