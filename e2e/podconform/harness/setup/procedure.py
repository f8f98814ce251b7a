"""The steps between a started cluster and the first check."""

from podconform.core.errors import CannotTell
from podconform.harness.environment import Environment
from podconform.harness.evidence import as_text
from podconform.harness.setup.triggers import try_triggers
from podconform.harness.setup.unknown_values import unknown_values


def set_up(environment: Environment) -> None:
    """Raises CannotTell. The release stays, for the first checks to use."""
    environment.warnings += unknown_values(environment)
    release = environment.shared_release()
    try:
        environment.warnings += try_triggers(environment, release)
    except CannotTell as error:
        raise CannotTell(str(error), error.details or as_text(environment.evidence())) from None
    finally:
        environment.clear_sandboxes()
