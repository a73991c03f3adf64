use std::panic;

use crate::common::{Log, in_own_process};
use crate::{Say, panic_of, recorded, recording_of, say, saying};

#[track_caller]
fn assert_lines(message: &str, expected: &[&str]) {
    assert!(message.lines().eq(expected.iter().copied()), "the message is:\n{message}");
}

#[test]
fn a_wrong_order_shows_only_the_place_that_differs() {
    let recording = recording_of((1..=100).map(|n| format!("event {n}")));
    let mut expected: Vec<_> = (1..=100).map(|n| format!("event {n}")).collect();
    recording.assert_order(&expected);
    expected[49] = "a kill".to_owned();
    let lines = [
        "the order differs (- expected, + recorded):",
        "        ... 46 that match",
        "    47  event 47",
        "    48  event 48",
        "    49  event 49",
        "-       a kill",
        "+   50  event 50",
        "    51  event 51",
        "    52  event 52",
        "    53  event 53",
        "        ... 47 more",
    ];
    assert_lines(&panic_of(|| recording.assert_order(&expected)), &lines);
}

#[test]
fn an_exact_order_allows_nothing_extra_missing_or_swapped() {
    let recording = recording_of(["a", "b"]);
    let head = "the order differs (- expected, + recorded):";
    let message = panic_of(|| recording.assert_order(["a"]));
    assert_lines(&message, &[head, "     1  a", "+    2  b"]);
    let message = panic_of(|| recording.assert_order(["a", "b", "c"]));
    assert_lines(&message, &[head, "     1  a", "     2  b", "-       c"]);
    assert!(panic_of(|| recording.assert_order(["b", "a"])).starts_with(head));
}

#[test]
fn a_huge_difference_makes_a_short_message() {
    let recording = recording_of(0..20_000);
    let wholly = panic_of(|| recording.assert_order((0..20_000).map(|n| format!("x{n}"))));
    assert!(wholly.lines().count() < 30 && wholly.contains("19990 more with +"), "{wholly}");
    let often = panic_of(|| recording.assert_order((0..20_000).filter(|n| n % 100 != 0)));
    assert!(often.lines().count() < 100 && often.contains("+    1  0\n"), "{often}");
}

#[test]
fn before_holds_for_every_occurrence_and_shows_the_pair_that_breaks_it() {
    let middle = (0..20).map(|n| n.to_string());
    let texts = ["open", "close"].map(String::from).into_iter().chain(middle);
    let recording = recording_of(texts.chain(["open".to_owned()]));
    recording.assert_before("close", "7");
    let lines = [
        "expected `open` before `close`, but it came after:",
        "     1  open",
        ">    2  close",
        "     3  0",
        "     4  1",
        "     5  2",
        "        ... 14 more",
        "    20  17",
        "    21  18",
        "    22  19",
        ">   23  open",
    ];
    assert_lines(&panic_of(|| recording.assert_before("open", "close")), &lines);
}

#[test]
fn before_fails_for_an_event_that_never_happened() {
    let recording = recording_of(["a", "b", "a"]);
    for (earlier, later) in [("a", "typo"), ("typo", "a")] {
        let message = panic_of(|| recording.assert_before(earlier, later));
        assert!(message.ends_with("`typo` is not among the entries (`a`, `b`)"), "{message}");
    }
}

#[test]
fn the_order_for_a_key_ignores_other_keys() {
    let (sim, events, recorder) = recorded(saying().key(|Say(text)| text.len()));
    events.post_all(["a", "xx", "b", "yy"].map(say)).unwrap();
    sim.run_until_idle();
    let recording = recorder.recording().unwrap();
    recording.assert_order_for(2, ["xx", "yy"]);
    let lines = ["the order for `1` differs (- expected, + recorded):", "     1  a", "+    3  b"];
    assert_lines(&panic_of(|| recording.assert_order_for(1, ["a"])), &lines);
    let message = panic_of(|| recording.assert_order_for(3, ["a"]));
    assert!(message.contains("not among the keys (`1`, `2`)"), "{message}");
}

#[test]
fn a_failed_assertion_points_at_the_tests_line() {
    in_own_process(&[], || {
        let (recording, files) = (recording_of(["a", "b"]), Log::<String>::new());
        let log = files.clone();
        panic::set_hook(Box::new(move |info| log.push(info.location().unwrap().file())));
        panic_of(|| recording.assert_order(["b"]));
        panic_of(|| recording.assert_order_for("key", ["b"]));
        panic_of(|| recording.assert_before("b", "a"));
        drop(panic::take_hook());
        assert_eq!(files.entries(), [file!(); 3]);
    });
}
