"""Changed destinations, slow and failing deliveries, and pulled studies."""

import pytest
import sqlalchemy as sa

from dicomnode.node.admin.pull_records import begin_pull, finish_pull
from dicomnode.node.context import Priority
from dicomnode.node.jobs.delivery import deliver
from tests.support.bench import DAY_S, PACS
from tests.support.node_toy import toy_series


def chart(pacs, release, name="chart"):
    return {"send_to": [], "destinations": [{"name": name, "address": pacs.address, "release": release}]}


def test_a_mended_address_gets_what_waited_for_the_wrong_one(bench, pacs):
    bench.restart(send_to=[PACS])
    assert "nothing listens on that port" in bench.settle(toy_series()).problems[0]
    bench.restart(send_to=[pacs.address])
    assert (bench.deliver().problems, pacs.column("mean")) == ([], [101])
    assert bench.events("redirected")[0]["details"]["former"] == [PACS]


def test_an_address_that_is_mended_back_gets_what_waited_for_it(bench, pacs):
    bench.send(toy_series())
    bench.deliver, deliver_now = lambda: bench, bench.deliver
    bench.settle().restart(send_to=[PACS])
    bench.restart(send_to=[pacs.address])
    assert (deliver_now().problems, pacs.column("mean")) == ([], [101])


def test_what_is_held_is_not_redirected_to_a_destination_without_a_review(held, pacs):
    held.settle(toy_series()).restart(send_to=[pacs.address], destinations=[])
    assert (held.deliver().deliveries, pacs.received) == ({("chart", "held")}, [])


def test_a_new_destination_gets_no_old_results(bench, pacs):
    bench.restart(send_to=[PACS])
    bench.settle(toy_series()).restart(send_to=[PACS, pacs.address])
    assert (bench.deliver().deliveries, pacs.received) == ({(PACS, "pending")}, [])


def test_a_renamed_destination_that_asks_for_a_review_still_waits_for_one(held, pacs):
    held.settle(toy_series()).restart(**chart(pacs, "held", "renamed"))
    assert (held.deliver().deliveries, pacs.received) == ({("chart", "dropped"), ("renamed", "held")}, [])


@pytest.mark.parametrize(("release", "state"), [("automatic", "delivered"), ("held", "held")])
@pytest.mark.parametrize("meanwhile", ["off", "no longer configured"])
def test_one_start_without_a_destination_cancels_nothing_and_is_listed(bench, pacs, release, state, meanwhile):
    bench.restart(**chart(pacs, release))
    bench.send(toy_series())
    bench.wait(3).restart(**chart(pacs, "off") if meanwhile == "off" else {"destinations": []})
    assert f"the destination is {meanwhile}" in bench.wait(20 * DAY_S).deliver().problems[0]
    assert pacs.received == []
    bench.restart(**chart(pacs, release))
    assert (bench.deliver().deliveries, bench.problems) == ({("chart", state)}, [])


def test_a_release_while_its_destination_is_off_is_delivered_when_that_is_on_again(held, pacs):
    held.settle(toy_series()).restart(**chart(pacs, "off"))
    held.release()
    assert "the destination is off" in held.problems[0]
    held.restart(**chart(pacs, "held"))
    assert (held.deliver().problems, pacs.column("reviewer")) == ([], ["reader"])


def test_what_is_pending_is_held_once_its_destination_asks_for_a_review(bench, pacs):
    bench.restart(**chart(pacs, "automatic"))
    bench.send(toy_series())
    bench.wait(3).restart(**chart(pacs, "held"))
    assert (bench.deliver().deliveries, pacs.received) == ({("chart", "held")}, [])


def test_a_retry_does_without_a_destination_that_was_removed(bench, pacs):
    bench.restart(send_to=[PACS, pacs.address])
    bench.settle(toy_series()).restart(send_to=[pacs.address])
    assert "Dropped, as the settings no longer ask for them: 2" in bench.actions.retry()
    assert (bench.deliver().problems, len(pacs.reports)) == ([], 1)


@pytest.mark.parametrize("arrived_before", [0, 2])
def test_a_withdrawal_during_a_slow_delivery_names_the_object_on_its_way(bench, pacs, arrived_before):
    said = []

    def withdraw_while_storing():
        if len(pacs.received) == arrived_before:
            said.append((bench.actions.withdraw(), bench.study["reason"]))
        return 0

    pacs.answer = withdraw_while_storing
    bench.settle(toy_series())
    ((sent, reason),) = said
    assert (sum(series.objects for series in sent), sent[-1].unconfirmed) == (arrived_before, 1)
    assert pacs.address in reason
    assert len(pacs.received) == arrived_before + 1 == sum(series["objects"] for series in bench.study["sent"])
    assert sum(row["details"]["objects"] for row in bench.events("delivered", "partly_delivered")) == len(pacs.received)
    assert bench.study["reason"] == f"by a person; already sent to {pacs.address}"


def test_a_half_delivered_output_goes_on_where_it_stopped(bench, pacs):
    pacs.take_only(2)
    bench.settle(toy_series())
    assert bench.study["deliveries"][1]["part_sent"] == "objects that have arrived: 1"
    assert "out of disk space" in bench.problems[0]
    pacs.take_all()
    assert (bench.deliver().problems, [dataset.InstanceNumber for dataset in pacs.received]) == ([], [1, 1, 2, 3])


def test_a_resend_that_is_asked_for_during_a_delivery_starts_from_the_first_object(bench, pacs):
    def resend_while_storing():
        if len(pacs.received) == 3:
            pacs.take_all()
            bench.actions.resend()
        return 0

    pacs.answer = resend_while_storing
    bench.settle(toy_series()).deliver()
    assert [dataset.InstanceNumber for dataset in pacs.received] == [1, 1, 2, 3] * 2


def test_a_node_that_cannot_write_sends_no_object_again(bench, pacs):
    is_full = []

    @sa.event.listens_for(bench.engine, "commit")
    def fail_to_commit(connection):
        if is_full:
            connection.connection.rollback()
            raise OSError(28, "No space left on device")

    pacs.answer = lambda: is_full.append(True)
    bench.send(toy_series())
    (attempt,) = bench.wait(3).attempts
    for _ in range(4):
        with pytest.raises(OSError, match="No space"):
            deliver(bench.node, *attempt)
    assert len(pacs.received) == 1
    assert bench.study["sent"][0]["unconfirmed"] == 1


def test_the_audit_record_says_what_came_from_and_went_to_whom(bench, pacs):
    received, *delivered = bench.settle(toy_series()).events("received", "delivered")
    assert (received["actor"], received["details"]) == ("SCANNER", {"address": "127.0.0.1", "objects": 3})
    assert {(row["actor"], row["details"]["series_uid"]) for row in delivered} == {
        (pacs.address, dataset.SeriesInstanceUID) for dataset in pacs.received
    }
    assert "Family1" not in str([received, delivered])
    assert "ID-1" not in str([received, delivered, bench.study])


def pull(bench, deliver=False):
    return begin_pull(bench.engine, "2.25.1", "ACC1", "ARCHIVE", "ARCHIVE@127.0.0.1:104", deliver, "tester")


@pytest.mark.parametrize("late_by_s", [0, 3 * DAY_S])
@pytest.mark.parametrize(("caller", "named"), [("ARCHIVE", True), ("ARCHIVE", False), ("ITS_OTHER_TITLE", False)])
def test_a_pull_without_deliver_sends_nothing_whenever_its_images_come(bench, pacs, late_by_s, caller, named):
    finish_pull(bench.engine, pull(bench)[0], succeeded=True)
    bench.now += late_by_s
    for part in (toy_series(number=2), toy_series(number=1)):
        bench.send(part, caller, pulled=named)
        bench.restart()
        bench.settle()
    assert (bench.study["state"], bench.study["silent"], pacs.received) == ("analysed", True, [])
    assert (set(bench.priorities), pull(bench)) == ({Priority.PULLED}, (1, False))
    bench.actions.resend()
    assert (bench.deliver().study["silent"], pacs.column("mean")) == (False, [101])


@pytest.mark.parametrize(("caller", "nothing_moved"), [("ARCHIVE", True), ("SCANNER", True), ("SCANNER", False)])
def test_a_failed_pull_does_not_silence_the_study_when_it_arrives_live(bench, pacs, caller, nothing_moved):
    finish_pull(bench.engine, pull(bench)[0], succeeded=False, nothing_moved=nothing_moved)
    assert bench.problems == ["the pull failed, and no image has come"]
    assert (bench.settle(toy_series(), caller=caller).problems, pacs.column("mean")) == ([], [101])


def test_a_pull_that_broke_off_is_listed_until_the_study_is_pulled_again_or_comes_live(bench, pacs):
    study_id, _ = pull(bench)
    bench.send(toy_series()[:2], "ARCHIVE", pulled=True)
    finish_pull(bench.engine, study_id, succeeded=False)
    assert ("pull it again" in bench.settle().problems[0], pacs.received) == (True, [])
    assert pull(bench) == (study_id, True)
    assert (bench.settle(toy_series(), caller="ARCHIVE").problems, pacs.column("mean")) == ([], [101])


def start_silent_pull(bench):
    return begin_pull(bench.engine, "2.25.1", "ACC1", "ARCHIVE", "ARCHIVE@localhost:1", False, "test")[0]


def test_a_pulled_study_that_was_sent_on_request_keeps_its_deliveries_when_it_changes(held):
    finish_pull(held.engine, start_silent_pull(held), succeeded=True)
    held.settle(toy_series(), caller="ARCHIVE", pulled=True).actions.resend()
    held.actions.rerun()
    assert ("chart", "held") in held.settle().deliveries


def test_a_pulled_study_that_then_comes_live_is_routed_by_its_live_caller(bench, pacs):
    bench.restart(send_to=[], destinations=[{"name": "pacs", "address": pacs.address, "callers": ["SCANNER"]}])
    study_id = start_silent_pull(bench)
    bench.settle(toy_series(), caller="ARCHIVE", pulled=True)
    finish_pull(bench.engine, study_id, succeeded=False)
    bench.settle(toy_series(), caller="SCANNER")
    assert pacs.column("mean") == [101]


def test_a_pull_with_deliver_delivers(bench, pacs):
    study_id, _ = pull(bench, deliver=True)
    bench.settle(toy_series(), caller="ARCHIVE", pulled=True)
    finish_pull(bench.engine, study_id, succeeded=True)
    assert (bench.problems, pacs.column("mean")) == ([], [101])


def test_a_pulled_study_stays_silent_when_the_index_is_rebuilt(bench, pacs):
    finish_pull(bench.engine, pull(bench)[0], succeeded=True)
    bench.settle(toy_series(), caller="ARCHIVE", pulled=True).lose_index()
    assert (bench.settle().study["state"], bench.study["silent"], pacs.received) == ("analysed", True, [])
