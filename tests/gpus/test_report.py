"""`tools.checks.gpu.report`: its pool of processes, its verdicts, and a whole run."""

import textwrap
import time

import psutil
import pytest

from tools.checks.gpu import report, tables
from tools.checks.gpu.pool import MARK, Job, Pool

PRELUDE = f"""
import json, os, subprocess, sys, time
def tell(event, **facts):
    print({MARK!r} + json.dumps(dict(event=event, **facts)))
"""


def job_of(code):
    return Job("job", ["-S", "-c", PRELUDE + textwrap.dedent(code)])


def ended(*events, status=0, log=()):
    job = Job("job", [], events=list(events), has_started=True, status=status)
    job.log += log
    return job


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_deadline_ends_a_job_and_what_it_started():
    stuck = job_of("""
        child = subprocess.Popen(["sleep", "60"], process_group=0)
        tell("pids", pids=[os.getpid(), child.pid])
        time.sleep(60)
    """)
    later = job_of("")

    def run_out(_):
        pool._deadline = 0

    pool = Pool(1, time.monotonic() + 60, run_out)
    pool.run([stuck, later])
    states = [tables.verdict_of(each).state for each in (stuck, later)]
    assert states == ["not finished", "not started"]
    limit = time.monotonic() + 30
    while not all(map(is_gone, stuck.last("pids")["pids"])):
        assert time.monotonic() < limit
        time.sleep(0.01)


def test_the_others_are_paused_while_a_job_is_timed(tmp_path):
    other = job_of(f"""
        os.symlink(f"/proc/{{os.getpid()}}/stat", "{tmp_path}/other")
        while not os.path.exists("{tmp_path}/timed"):
            time.sleep(0.01)
    """)
    timed = job_of(f"""
        while not os.path.exists("{tmp_path}/other"):
            time.sleep(0.01)
        tell("ready")
        input()
        while open("{tmp_path}/other").read().split()[2] != "T":
            time.sleep(0.01)
        open("{tmp_path}/timed", "w").close()
        tell("timed")
    """)
    Pool(2, time.monotonic() + 60, lambda _: None).run([other, timed])
    assert (other.status, timed.status) == (0, 0)


def test_a_job_that_dies_in_its_turn_lets_the_others_go_on():
    jobs = [job_of("tell('ready'); input(); sys.exit('broken')"), job_of("time.sleep(0.2)")]
    Pool(2, time.monotonic() + 60, lambda _: None).run(jobs)
    assert [str(tables.verdict_of(each)) for each in jobs] == ["FAILED: status 1, broken", "ok"]


@pytest.mark.parametrize(("module", "state"), [("transformers", "skipped"), ("iree", "FAILED")])
def test_only_an_optional_package_may_be_missing(module, state):
    job = ended(status=1, log=[f"ModuleNotFoundError: No module named '{module}'"])
    assert tables.verdict_of(job).state == state


@pytest.mark.parametrize(
    ("last", "state"), [(2.0, "1.50 ms (3 s)"), (2.1, "WRONG"), (float("nan"), "WRONG")]
)
def test_a_time_counts_only_with_eagers_results(last, state):
    def side(value):
        ready = {"event": "ready", "samples": [[1.0], [value]], "warm_up": 3}
        return ended(ready, {"event": "timed", "milliseconds": 1.5})

    assert tables.timing_of(side(last), side(2.0)).state == state
    assert tables.timing_of(side(last), ended(status=None)).state == "not compared"


def test_a_crash_costs_one_entry_of_opinfo(tmp_path, monkeypatch):
    code = """
        if sys.argv[1] == "survey":
            tell("survey", card="card", torch_card=None, software={}, workloads=[], cases=[])
        for name in ["abs", "add", "any"][int(sys.argv[4]):] if sys.argv[2:3] == ["0"] else ():
            tell("entry", name=name, total=3)
            if name == "add":
                os._exit(9)
            tell("entry_verdict", state="native", note="")
    """
    (tmp_path / "fake_jobs.py").write_text(PRELUDE + textwrap.dedent(code))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(report.Report._job.__kwdefaults__, "module", "fake_jobs")
    assert report.main(["OpInfo*", "--targets=cuda", f"--output={tmp_path}"])
    text = (tmp_path / "report.md").read_text()
    assert "3 of 3 checked: 2 native, 0 fallback, 1 failed" in text
    assert "| OpInfo's add | FAILED: status 9" in text
