use super::in_memory::{Fault, Shared};
use crate::error::Error;
use crate::lsn::Lsn;

/// A pipeline that has made its slot, and two transactions after that.
fn with_backlog() -> Shared {
    let shared = Shared::default();
    shared.run("no_data").unwrap();
    shared.world().transactions = vec![vec!["c1", "c2", "c3"], vec!["u1", "d2"]];
    shared
}

const BACKLOG: [&str; 5] = ["c1", "c2", "c3", "u1", "d2"];

fn away() -> Fault {
    Fault::Fail(Error::transient("away"))
}

#[test]
fn the_snapshot_is_sent_once_and_the_stream_follows_it() {
    let shared = Shared::default();
    shared.world().transactions.push(vec!["c1", "c2"]);
    shared.world().rows = vec!["r1", "r2"];
    shared.run("initial").unwrap();
    shared.world().transactions.push(vec!["c3"]);
    shared.run("initial").unwrap();
    let world = shared.world();
    assert_eq!(world.delivered, ["r1", "r2", "c3"]);
    assert_eq!(world.slot, Some(Lsn(20)));
}

#[test]
fn an_interrupted_snapshot_starts_over_after_the_changes_since() {
    let shared = Shared::default();
    shared.world().rows = vec!["r1", "r2"];
    shared.world().faults.push_back(("send", 0, Fault::Stop));
    shared.run("initial").unwrap();
    shared.world().transactions.push(vec!["d1"]);
    shared.world().rows = vec!["r2"];
    shared.run("initial").unwrap();
    assert_eq!(shared.world().delivered, ["r1", "d1", "r2"]);
}

#[test]
fn initial_only_ends_by_itself_and_drops_only_its_own_slot() {
    for slot in [None, Some(Lsn(0))] {
        let shared = Shared::default();
        shared.world().rows = vec!["r1"];
        shared.world().slot = slot;
        shared.run("initial_only").unwrap();
        shared.run("initial_only").unwrap();
        let world = shared.world();
        assert_eq!(world.delivered, ["r1"]);
        assert_eq!(world.slot, slot);
    }
}

#[test]
fn a_stop_inside_a_transaction_resumes_at_the_next_record() {
    let shared = with_backlog();
    shared.world().faults.push_back(("send", 1, Fault::Stop));
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, ["c1", "c2"]);
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, BACKLOG);
}

#[test]
fn a_half_sent_transaction_that_comes_back_different_is_sent_whole() {
    let shared = with_backlog();
    shared.world().faults.push_back(("send", 1, Fault::Stop));
    shared.run("no_data").unwrap();
    shared.world().transactions[0] = vec!["c2", "c3", "c4"];
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, ["c1", "c2", "c2", "c3", "c4", "u1", "d2"]);
}

#[test]
fn a_transactional_sink_has_each_record_once_whichever_call_fails() {
    for (call, calls) in [("connect", 1), ("read", 5), ("send", 5), ("flush", 3), ("save", 3)] {
        for good in 0..calls {
            let shared = with_backlog();
            shared.world().is_transactional = true;
            shared.world().faults.push_back((call, good, away()));
            shared.run("no_data").unwrap();
            let world = shared.world();
            assert!(world.faults.is_empty(), "{call} {good} was never called");
            assert_eq!(world.delivered, BACKLOG, "{call} {good}");
        }
    }
}

#[test]
fn records_repeat_when_a_separate_store_fails_after_their_flush() {
    let shared = with_backlog();
    shared.world().faults.push_back(("save", 2, away()));
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, ["c1", "c2", "c3", "u1", "d2", "u1", "d2"]);
}

#[test]
fn a_position_is_saved_only_under_the_lead_and_nothing_repeats() {
    let shared = with_backlog();
    shared.world().faults.extend([("lead", 0, away()), ("connect", 0, Fault::Fail(Error::fatal("end")))]);
    let stored = shared.world().position.clone();
    assert_eq!(shared.run("no_data").unwrap_err().message, "end");
    assert_eq!(shared.world().position, stored);

    let shared = with_backlog();
    shared.world().faults.push_back(("lead", 0, away()));
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, BACKLOG);
}

#[test]
fn a_transactional_sink_gets_the_rest_of_a_transaction_before_a_stop() {
    let shared = with_backlog();
    shared.world().is_transactional = true;
    shared.world().faults.push_back(("send", 0, Fault::Stop));
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, BACKLOG[..3]);
}

#[test]
fn a_fatal_error_ends_the_run_and_confirms_nothing_unflushed() {
    let shared = with_backlog();
    shared.world().faults.push_back(("flush", 2, Fault::Fail(Error::fatal("full"))));
    assert_eq!(shared.run("no_data").unwrap_err().message, "full");
    assert_eq!(shared.world().slot, Some(Lsn(10)));
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, BACKLOG);
}

#[test]
fn a_stop_is_an_error_only_if_the_draining_fails() {
    for (stopped_in, is_clean) in [("connect", true), ("send", false)] {
        let shared = with_backlog();
        shared.world().faults.extend([(stopped_in, 0, Fault::Stop), ("flush", 0, away())]);
        assert_eq!(shared.run("no_data").is_ok(), is_clean, "{stopped_in}");
    }
}

#[test]
fn a_slot_that_is_missing_or_ahead_is_a_gap() {
    for slot in [None, Some(Lsn(10))] {
        let shared = with_backlog();
        shared.world().slot = slot;
        assert!(shared.run("no_data").unwrap_err().message.ends_with("going on would leave a gap"));
        assert!(shared.world().delivered.is_empty());
    }
}

#[test]
fn a_record_with_an_unknown_operation_is_delivered() {
    let shared = with_backlog();
    shared.world().transactions = vec![vec!["z1", "b2", "c3"]];
    shared.run("no_data").unwrap();
    assert_eq!(shared.world().delivered, ["z1", "b2", "c3"]);
}
