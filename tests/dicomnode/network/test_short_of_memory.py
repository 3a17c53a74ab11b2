import resource

import pytest

from benchmarks.measuring import status_field
from dicomnode.network import sender
from tests.support.processes import toy_node
from tests.support.studies import changed, small_study


@pytest.mark.slow
def test_a_node_without_the_memory_for_a_thread_still_takes_a_large_object(tmp_path):
    earlier, earlier_uid = small_study()
    later, later_uid = small_study()
    with toy_node(tmp_path) as node:
        pid = node.process.pid
        node.send(earlier)
        node.outcome(earlier_uid)
        # A thread that has ended leaves its stack for the next. This association takes that one.
        with sender.associated(node.address, "OTHER", map(sender.kind_of, earlier)):
            limit = (status_field(pid, "VmSize") << 10) + (6 << 20)
            resource.prlimit(pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
            node.send(changed(later[:1], PixelData=bytes(40 << 20)))
            resource.prlimit(pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        node.send(later)
        assert node.outcome(later_uid)["state"] == "analysed"
