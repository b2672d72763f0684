"""How far a running diagnosis has come, for those who watch it."""

from delemera.core.layout import Layout
from delemera.core.progress import STATUS, Status, describe_duration
from delemera.core.records import load
from delemera.search.state import driver_of


def describe_diagnosis(layout: Layout, now: float) -> str:
    driver, path = driver_of(layout.diagnosis()), layout.diagnosis() / STATUS
    words = f"diagnosis: running ({driver})." if driver else "diagnosis: not running."
    if not path.is_file():
        return words
    status = load(Status, path)
    left = f", about {describe_duration((status.ends or now) - now)} left" if driver else ""
    return f"{words} {status.done} of {status.total} jobs finished{left}."
