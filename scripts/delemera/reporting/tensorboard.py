"""A search's journal as TensorBoard's logs."""

from collections.abc import Iterable
from pathlib import Path

from delemera.core.errors import DelemeraError
from delemera.core.records import load, parse
from delemera.evolution.journal import JournalReader
from delemera.search.folder import JOURNAL, SUMMARY, Summary
from delemera.training.tasks import TrainingReport


def _write_run(folder: Path, scalars: Iterable[tuple[str, int, float]]) -> None:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        message = "TensorBoard is not installed. Run `pip install tensorboard`."
        raise DelemeraError(message) from error
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    writer = Writer(str(folder))
    for tag, step, value in scalars:
        writer.add_scalar(tag, value, step)
    writer.close()


def _write_training(folder: Path, report: TrainingReport) -> None:
    per_epoch = report.steps // len(report.curve)
    scalars = [("loss", step, loss) for step, loss in report.losses]
    scalars += [("skill", per_epoch * n, skill) for n, skill in enumerate(report.curve, start=1)]
    _write_run(folder, scalars)


def write_logs(search: Path) -> Path:
    """Write a run for each birth, the champion and the whole search, and give their folder."""
    journal = (search / JOURNAL).resolve()
    logs = journal.with_name("tensorboard")
    viable = [birth for birth in JournalReader(journal).evaluated() if birth.is_viable]
    _write_run(logs / "search", [("fitness", n, birth.fitness) for n, birth in enumerate(viable)])
    for individual in viable:
        folder = logs / f"birth_{individual.birth.number}"
        if not folder.exists():
            _write_training(folder, parse(TrainingReport, individual.outcome.details))
    champion = load(Summary, search / SUMMARY).champion if (search / SUMMARY).exists() else None
    if champion and champion.training:
        _write_training(logs / "champion", champion.training)
    return logs
