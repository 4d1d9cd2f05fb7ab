"""What a run tells whoever watches it."""

from flowsim.errors import Diagnostic


class Observer:
    """Hears everything and shows nothing. The command line and the Python API each override a part."""

    def say(self, message: str) -> None:
        """A step that a user should know of, such as resuming."""

    def warn(self, finding: Diagnostic) -> None:
        """Called once for each kind of warning."""

    def start(self, finished: int, total: int) -> None:
        """Computing begins, with `finished` points kept from earlier."""

    def advance(self, done: float) -> None:
        """How many points have ended, with a fraction for the one under way."""

    def stop(self) -> None:
        """Computing has ended, in whatever way."""
