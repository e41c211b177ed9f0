"""Reading and writing words that threads share."""

from typing import Any

from stagewise.runtime.declarations import primitive


@primitive
def observe(span: Any, index: int) -> Any:
    """A word, and with it all that was written before it was published."""


@primitive
def publish(span: Any, index: int, value: int) -> None:
    """Write a word, after all earlier writes."""


@primitive
def fetch_and_add(span: Any, index: int, value: int) -> Any:
    """Add to a word in one step, and return what it was."""


@primitive
def pause() -> None:
    """Tell the core that this thread is only waiting."""
