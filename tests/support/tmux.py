"""A shell in a private tmux server, for programs that draw on a terminal."""

import re
import shlex
import subprocess

from support.process import wait_until

PROMPT = "shell>"


class Tmux:
    def __init__(self, launch, folder, width=170, height=40, env=None):
        self._client = ["tmux", "-u", "-S", str(folder / "tmux.socket"), "-f", "/dev/null"]
        # In the foreground, so that the launcher owns it and ends it.
        launch.command(*self._client, "-D", env={"LC_ALL": "C.UTF-8", "TMUX": None} | (env or {}))
        wait_until(lambda: subprocess.run([*self._client, "-N", "list-sessions"],
                                          capture_output=True).returncode == 0, "the tmux server")
        # Unlike bash, dash never repairs the terminal's settings after a job.
        self._ask("set", "-g", "status", "off", ";", "set", "-g", "escape-time", "0", ";",
                  "new-session", "-d", "-x", width, "-y", height, "-c", folder,
                  "env", f"PS1={PROMPT} ", "dash", "-i")
        self.expect(PROMPT)

    def _ask(self, *words):
        return subprocess.run([*self._client, "-N", *map(str, words)], check=True,
                              capture_output=True).stdout.decode()

    def run(self, *command, then=""):
        """Types a command, and any shell text after it."""
        self.type(f"{shlex.join(map(str, command))}{then}")
        self.press("Enter")

    def type(self, text):
        self._ask("send-keys", "-l", "--", text)

    def press(self, *keys):
        self._ask("send-keys", "--", *keys)

    def resize(self, width, height):
        self._ask("resize-window", "-x", width, "-y", height)

    def variable(self, name):
        return self._ask("display-message", "-p", f"#{{{name}}}").strip()

    def screen(self, styled=False):
        return self._ask("capture-pane", "-p", *(["-e"] if styled else []))

    def until(self, condition, what):
        """Waits for a screen of which the condition is true, and returns the condition's value."""
        try:
            return wait_until(lambda: condition(self.screen()), what, seconds=30)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.screen()}") from None

    def expect(self, pattern):
        return self.until(lambda screen: re.search(pattern, screen, re.MULTILINE), repr(pattern))

    def hang_up(self):
        self._ask("kill-pane")
