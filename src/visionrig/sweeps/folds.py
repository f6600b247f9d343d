"""One table and one score for a sweep over folds."""

from visionrig.errors import UserError
from visionrig.inference.ensemble import best_row, open_runs
from visionrig.inference.joint_scoring import evaluate_jointly
from visionrig.runs.folder import RunFolder
from visionrig.runs.outputs import read_outputs
from visionrig.runs.scores import figure
from visionrig.sweeps.folder import SweepFolder
from visionrig.system.console import console_log, log, say


def write_out_of_fold(sweep: SweepFolder) -> None:
    """Of the best row, if its runs have kept their outputs. `visionrig eval` also scores any others."""
    table = sweep.path / "out_of_fold.csv"
    table.unlink(missing_ok=True)
    try:
        folders = best_row(sweep.path)
        if len(folders) < 2 or not all("val" in read_outputs(RunFolder(folder)) for folder in folders):
            return
        with console_log(muted=True):
            runs = open_runs(folders, trust_code=True)
            has_table = len(read_outputs(runs[0].folder)["val"].targets) > 0
            metrics = evaluate_jointly(runs, (), table if has_table else None, parts=["val"])
    except UserError as error:
        log.info(f"There is no out-of-fold score: {error}")
        return
    key = runs[0].result.monitor.key
    answers = f" Its answers: {table}" if has_table else ""
    say(f"Out of fold, the best row has {key} {figure(metrics[key])}.{answers}")
