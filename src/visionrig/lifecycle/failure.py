"""Leaving word in a run's folder of why it ended early."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from visionrig.errors import PRUNED, Diverged, Interrupted, UserError, is_out_of_memory, shell_word
from visionrig.runs.folder import RunFolder
from visionrig.runs.logfile import LogFile
from visionrig.runs.records import Provenance
from visionrig.system.console import log

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = "The run has run out of memory. Try a smaller loader.batch_size or image_size."


def cause_of(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def record_failure(folder: RunFolder, error: BaseException) -> None:
    """Mark the run, and put the traceback of anything unforeseen in its log."""
    log.debug(cause_of(error), exc_info=None if isinstance(error, UserError) else error)
    status = "diverged" if isinstance(error, Diverged) else "failed"
    with suppress(OSError):  # The disk may be what failed.
        folder.update_result(status=status, error=cause_of(error))


def record_job_failure(folder: RunFolder, provenance: Provenance, error: BaseException) -> None:
    """For a job that failed before its run had started, or whose process died. Its checkpoints stay."""
    with suppress(UserError, OSError), folder.claimed(), LogFile() as logged:
        if not folder.has_started:
            folder.write_provenance(provenance)
        if not folder.is_completed:
            logged.write_to(folder.path)
            record_failure(folder, error)


@contextmanager
def recording_failure(folder: RunFolder, *, needs_trust: bool) -> Iterator[None]:
    resume = f"visionrig resume {shell_word(folder.path)}{' --trust-code' if needs_trust else ''}"
    try:
        yield
    except Interrupted as interruption:
        step = folder.result().steps if folder.exists else 0
        if interruption.signal == PRUNED:
            folder.update_result(status="pruned")
            log.info(f"The search has stopped this job at step {step:,}: it is behind, or the time is up.")
        else:
            folder.update_result(status="interrupted")
            log.info(f"Interrupted, and saved at step {step:,}. To go on: {resume}")
        raise
    except (Exception, SystemExit) as error:
        record_failure(folder, error)
        if isinstance(error, SystemExit):  # It would end a whole sweep, and perhaps with status 0.
            raise UserError(f"The run's own code called sys.exit({error.code!r}).") from None
        if is_out_of_memory(error):
            raise UserError(_NO_MEMORY) from None
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            way_on = f"The last checkpoint is whole. Make room, then run: {resume}"
            if not folder.has_progress:
                way_on = "Make room, then repeat the command."
            raise UserError(f"Cannot write to {folder.path}: {error.strerror}. {way_on}") from None
        raise
