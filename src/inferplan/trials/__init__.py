"""Between one replica and an answer: whether a fleet meets a target, and the least fleet or most load that does."""
