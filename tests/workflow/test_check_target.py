import json

from tests.support.workflow import Workflow


def test_check_does_not_repeat_what_an_earlier_run_found(tmp_path):
    workflow = Workflow(tmp_path, scenes="a")
    record = {"format": 1, "status": "skipped", "reason": "an old fault", "warnings": []}
    (workflow.results / "reprojected").mkdir(parents=True)
    (workflow.results / "reprojected/a.json").write_text(json.dumps(record))
    printed = workflow.run("check")
    assert "On 2 CPU cores" in printed
    assert "an old fault" not in printed
