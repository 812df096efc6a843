"""The two normal ways in which a translation ends early."""


class Unsupported(Exception):
    """The node stays in TensorFlow. The message gives the cause alone; the caller adds the node and op."""


class Invalid(Unsupported):
    """These shapes or operand values are ones for which TensorFlow raises, so it should get the chance to."""


def require(condition: object, reason: str) -> None:
    """Raise `Invalid` unless TensorFlow's own precondition holds."""
    if not condition:
        raise Invalid(reason)


class NeedsKernel(Unsupported):
    """The node should stay in its cluster and run with TensorFlow's own kernel, where that can be borrowed."""
