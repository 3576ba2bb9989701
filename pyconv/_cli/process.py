"""Standing in for another program: it gets our signals, and we end as it does."""

import ctypes
import os
import signal
import subprocess
import sys

if sys.platform == "win32":  # no exec, and the console signals every process on it

    def wait_for(command: list[str], environment: dict[str, str]) -> int:
        for number in signal.SIGINT, signal.SIGBREAK:
            signal.signal(number, lambda *_: None)
        return subprocess.call(command, env=environment, close_fds=False)

    def end_like(status: int) -> int:
        return ctypes.c_int32(status).value  # a crash's status is too large for sys.exit

    def become(command: list[str], environment: dict[str, str]) -> int:
        return end_like(wait_for(command, environment))

else:
    _PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

    def _is_in_foreground() -> bool:
        try:
            with open(os.ctermid()) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def wait_for(command: list[str], environment: dict[str, str]) -> int:
        child = subprocess.Popen(command, env=environment, close_fds=False)

        def pass_on(number: int, _: object) -> None:
            if number != signal.SIGINT or not _is_in_foreground():  # or Ctrl-C would arrive twice
                child.send_signal(number)

        for number in _PASSED_ON:
            signal.signal(number, pass_on)
        return child.wait()

    def end_like(status: int) -> int:
        if status < 0:  # by the same signal
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        return status

    def become(command: list[str], environment: dict[str, str]) -> int:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
        os.execve(command[0], command, environment)
