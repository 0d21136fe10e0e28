"""Whatever an instance does, its report is its own, and the next one starts clean."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate_sandbox.work import Judge, Trial
from snippets import LEFTOVERS, RUNNER, SMALL, snippet

CAP = SMALL.limits.output_kib * 1024
ENDINGS = {
    "answer = 1": ("ok", None),
    "raise ValueError": ("error", None),
    "os._exit(0)": ("error", 0),
    "os._exit(3)": ("error", 3),
    "os.kill(os.getpid(), signal.SIGTERM)": ("error", -15),
    "os.write(3, b'?' * 9); time.sleep(60)": ("bad_reply", None),
}
DEEDS = [
    "open(f'/tmp/{os.urandom(4).hex()}', 'w').write('x')",
    "os.makedirs('/dev/shm/a/b', exist_ok=True)",
    "os.fork() or time.sleep(60)",
    "os.fork() or (os.setsid(), os.fork(), time.sleep(60))",
    "os.fork() or os._exit(7)",
]
outputs = st.tuples(st.binary(min_size=1, max_size=4), st.sampled_from([0, 1, 100, CAP // 4]))
instances = st.tuples(
    outputs, outputs, st.lists(st.sampled_from(DEEDS), max_size=3), st.sampled_from(list(ENDINGS))
)


@settings(max_examples=30)
@given(st.lists(instances, min_size=1, max_size=4))
def test_no_instance_changes_what_another_finds_or_reports(lane, plans):
    batch = []
    for out, err, deeds, ending in plans:
        writes = [f"os.write({fd}, {text!r} * {n})" for fd, (text, n) in ((1, out), (2, err))]
        batch += [snippet("\n".join([*writes, *deeds, ending])), snippet(LEFTOVERS)]
    results = list(lane.run(Trial(SMALL, Judge("call"), RUNNER), batch, 120))
    for (out, err, _, ending), result, after in zip(
        plans, results[::2], results[1::2], strict=True
    ):
        assert (result.status, result.exit_code) == ENDINGS[ending]
        assert (result.stdout, result.stderr) == (out[0] * out[1], err[0] * err[1])
        assert (after.extra["value"], after.stdout, after.stderr) == ([], b"", b"")
