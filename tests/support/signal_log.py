"""`signal_log.py [own-group]`: prints "got NUMBER" for each signal it can catch. SIGPWR ends it with 7."""

import os
import signal
import sys

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})

if __name__ == "__main__":
    if sys.argv[1:] == ["own-group"]:
        os.setpgid(0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
    print("ready", os.getpid(), flush=True)
    while (number := signal.sigwaitinfo(CATCHABLE).si_signo) != signal.SIGPWR:
        print("got", number, flush=True)
    sys.exit(7)
