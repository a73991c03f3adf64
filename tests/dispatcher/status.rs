//! Counters, and the warning about a slow handler.

use creel::AsyncDispatcher;

use crate::support::*;

#[test]
fn each_type_has_its_own_counts() {
    let (tree, events) = running(builder());
    record::<u32>(&events);
    events.on(|&n: &u8, cx| Ok(cx.post(u32::from(n))?));
    let hold = occupy(&events);
    events.post_all([1u8, 2]).unwrap();
    events.post(3u32).unwrap();
    events.post('?').unwrap_err();
    let counts = || {
        let types = events.status().event_types;
        ["u8", "u32", "char"].map(|name| {
            let stats = &types[name];
            (stats.accepted, stats.finished, stats.pending, stats.refused)
        })
    };
    assert_eq!(counts(), [(2, 0, 2, 0), (1, 0, 1, 0), (0, 0, 0, 1)]);
    hold.release();
    tree.stop().unwrap();
    assert_eq!(counts(), [(2, 2, 0, 0), (3, 3, 0, 0), (0, 0, 0, 1)]);
    assert_eq!(tree.status().engine.unwrap(), events.status());
}

#[test]
fn the_counts_never_go_back_while_events_flow() {
    let (tree, events) = running(builder().capacity(100));
    events.on(|&first: &bool, cx| if first { Ok(cx.post(false)?) } else { Ok(()) });
    let poster = events.clone();
    let flood = background(move || (0..10_000).for_each(|_| poster.post(true).unwrap()));
    let mut last = events.status().totals;
    eventually(|| {
        let now = events.status().totals;
        assert!(now.accepted >= last.accepted && now.finished >= last.finished);
        assert!(now.finished <= now.accepted);
        last = now;
        (last.finished == 20_000).then_some(())
    });
    flood.join();
    tree.stop().unwrap();
    assert!((1..20_000).contains(&last.handling.samples), "{:?}", last.handling);
}

#[test]
fn a_slow_handler_is_named_and_warned_of_once_while_it_still_runs() {
    let log = logged();
    let (tree, events) = running(AsyncDispatcher::builder("sluggish").warn_after(BRIEF));
    let hold = occupy(&events);
    // On a loaded machine, anything else that the dispatcher does may be slow too.
    let is_warning = |line: &String| line.contains("`sluggish` is held up by the handler");
    log.wait_until(|lines| lines.iter().any(is_warning));
    let running = || tree.status().engine.unwrap().running.remove(0);
    let warned_at = running().elapsed;
    // Long enough for two more samples, either of which could warn again.
    let call = eventually(|| Some(running()).filter(|call| call.elapsed > warned_at + SECOND / 4));
    assert!(call.what.contains(concat!("`Busy` registered at ", file!())), "{call}");
    assert!(events.status().totals.oldest.unwrap() >= SECOND / 4);
    let lines: Vec<_> = log.entries().into_iter().filter(is_warning).collect();
    assert!(matches!(&lines[..], [line] if line.contains(&call.what)), "{lines:?}");
    hold.release();
    flush(&events);
    tree.stop().unwrap();
    assert!(events.status().running.is_empty());
}
