use std::collections::BTreeSet;

use creel::metrics::Publisher;
use creel::testkit::Simulation;
use creel::{CompositeService, Stats, Status, To};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::common::Log;
use crate::{HOUR, SECOND, app, recorded, say, saying};

/// A publisher and the exporter that it writes to, both of which outlive a scrape.
pub(crate) struct Endpoint(Publisher, PrometheusRecorder);

impl Endpoint {
    pub(crate) fn new(publisher: Publisher) -> Self {
        Self(publisher, PrometheusBuilder::new().build_recorder())
    }

    pub(crate) fn scrape(&mut self, status: &Status) -> String {
        ::metrics::with_local_recorder(&self.1, || self.0.publish(status));
        self.1.handle().render()
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|other| other == *line), "no `{line}` in:\n{text}");
    }
}

/// The status of an engine that has these groups, each with this many items, all pending.
fn with_groups(groups: &[(&str, u64)]) -> Status {
    let mut status = Simulation::new(app(["jobs"]).0).status();
    for &(name, count) in groups {
        let mut stats = Stats::default();
        (stats.accepted, stats.pending) = (count, count);
        stats.waiting.total = count as u32 * SECOND / 2;
        status.children[0].engine.as_mut().unwrap().groups.insert(name.to_owned(), stats);
    }
    status
}

#[test]
fn a_scrape_has_each_engine_and_event_type_and_no_ids() {
    let (sim, events, _) = recorded(saying());
    events.on(|_: &To<&str, u8>, _| Ok(()));
    events.post(To::<_, u8>::new("order-4711", 0u8)).unwrap();
    sim.run_until_idle();
    events.post_all([say("a"), say("b")]).unwrap();
    events.post_after(say("c"), HOUR).unwrap();
    let text = Endpoint::new(Publisher::new()).scrape(&sim.status());
    assert_has(
        &text,
        &[
            "# TYPE creel_engine_accepted_total counter",
            r#"creel_engine_accepted_total{engine="app/events"} 3"#,
            r#"creel_engine_finished_total{engine="app/events"} 1"#,
            r#"creel_engine_timers{engine="app/events"} 1"#,
            r#"creel_event_pending{engine="app/events",event="testkit::Say"} 2"#,
        ],
    );
    assert!(!text.contains("4711"), "{text}");
    assert_eq!(text.matches("# HELP").count(), text.matches("# TYPE").count());
}

#[test]
fn counters_go_on_growing_when_an_engine_is_rebuilt_and_gauges_fall_when_it_is_gone() {
    let sim = Simulation::new(CompositeService::new("root")).started().unwrap();
    let mut endpoint = Endpoint::new(Publisher::new());
    for (posts, total) in [(5, 5), (2, 7)] {
        let (app, [events]) = app(["events"]);
        let child = sim.add_child(app).unwrap();
        events.post_all((0..posts).map(say)).unwrap();
        let accepted =
            format!(r#"creel_engine_accepted_total{{engine="root/app/events"}} {total}"#);
        let pending = format!(r#"creel_engine_pending{{engine="root/app/events"}} {posts}"#);
        assert_has(&endpoint.scrape(&sim.status()), &[&accepted, &pending]);
        child.remove().unwrap();
    }
    let lines = [
        r#"creel_engine_accepted_total{engine="root/app/events"} 7"#,
        r#"creel_engine_pending{engine="root/app/events"} 0"#,
    ];
    assert_has(&endpoint.scrape(&sim.status()), &lines);
}

#[test]
fn a_group_that_comes_back_adds_to_its_counters() {
    let mut endpoint = Endpoint::new(Publisher::new());
    endpoint.scrape(&with_groups(&[("a", 2)]));
    let gone = endpoint.scrape(&with_groups(&[]));
    assert_has(&gone, &[r#"creel_group_pending{engine="app/jobs",group="a"} 0"#]);
    let lines = [
        r#"creel_group_accepted_total{engine="app/jobs",group="a"} 5"#,
        r#"creel_group_waiting_sampled_seconds{engine="app/jobs",group="a"} 2.5"#,
    ];
    assert_has(&endpoint.scrape(&with_groups(&[("a", 3)])), &lines);
}

#[test]
fn only_wanted_groups_use_up_labels() {
    let publisher = Publisher::new().max_groups(1).only_groups(|name| name.starts_with("team-"));
    let status = with_groups(&[("session-1", 1), ("team-a", 1), ("team-b", 1)]);
    let text = Endpoint::new(publisher).scrape(&status);
    assert_has(&text, &[r#"creel_engine_groups{engine="app/jobs"} 3"#]);
    assert!(text.contains("team-a") && !text.contains("team-b") && !text.contains("session-1"));
}

#[test]
fn names_stay_text_and_stay_apart_in_labels() {
    let names = ["a\\", "a\\\\", "a\\\"", "a\"", "a\nb{c=\"日本\"} 1"];
    let publisher = Publisher::new().double_backslashes();
    let text = Endpoint::new(publisher).scrape(&with_groups(&names.map(|name| (name, 1))));
    let prefix = r#"creel_group_pending{engine="app/jobs",group="#;
    let labels = text.lines().filter_map(|line| line.strip_prefix(prefix)?.strip_suffix("} 1"));
    // Prometheus escapes a label as JSON does a string.
    let labels: BTreeSet<String> = labels.map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(labels, names.map(String::from).into());
}

#[test]
fn engines_past_the_limit_get_no_label() {
    let mut status = with_groups(&[]);
    let engine = status.children.pop().unwrap();
    status.children.extend((0..1_010).map(|n| {
        let mut engine = engine.clone();
        engine.path = format!("app/{n}");
        engine.engine.as_mut().unwrap().event_types.clear();
        engine
    }));
    let text = Endpoint::new(Publisher::new()).scrape(&status);
    assert_eq!(text.matches("creel_engine_pending{").count(), 1_000);
}

#[test]
fn a_plain_recorder_gets_names_as_they_are() {
    use ::metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    struct Labels(Log);

    impl ::metrics::Recorder for Labels {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            key.labels().filter(|l| l.key() == "group").for_each(|l| self.0.push(l.value()));
            Counter::noop()
        }

        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }

        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }

    let (name, labels) = (r#"CORP\ann\"x"#, Labels(Log::new()));
    ::metrics::with_local_recorder(&labels, || {
        Publisher::new().publish(&with_groups(&[(name, 1)]))
    });
    assert_eq!(BTreeSet::from_iter(labels.0.entries()), [name.to_owned()].into());
}
