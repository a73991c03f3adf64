//! Progress and the summary, on standard error. It only listens to the master's events.

use std::collections::HashMap;
use std::fmt;
use std::io::{Write, stderr};
use std::time::Duration;

use anyhow::Result;
use creel::DispatcherHandle;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::inputs::Inputs;
use crate::master::{
    AttemptEvent, Finished, JobEvent, TaskEvent, TaskId, ToAttempt, ToJob, ToTask,
};

/// A closed standard error must not end the job.
pub(crate) fn say(line: fmt::Arguments<'_>) {
    let _ = stderr().write_all(format!("{line}\n").as_bytes());
}

struct Refresh;

struct View {
    bar: ProgressBar,
    /// Each map's share of its phase. They add up to 1.
    weights: Vec<f64>,
    reducers: u32,
    /// How far the best attempt of each unfinished task has come.
    partial: HashMap<TaskId, f64>,
    map: f64,
    reduce: f64,
    shown: String,
    attempts: u64,
    failed: u64,
    twins: u64,
}

impl View {
    fn advance(&mut self, task: TaskId, to: f64) {
        let best = self.partial.entry(task).or_default();
        let gain = (to - *best).max(0.0);
        *best += gain;
        match task {
            TaskId::Map(index) => self.map += gain * self.weights[index],
            TaskId::Reduce(_) => self.reduce += gain / f64::from(self.reducers),
        }
    }

    fn show(&mut self) {
        let text = format!("map {:.0}% reduce {:.0}%", self.map * 100.0, self.reduce * 100.0);
        if !self.bar.is_hidden() {
            self.bar.set_position((self.map * 800.0 + self.reduce * 200.0) as u64);
            self.bar.set_message(text);
        } else if text != self.shown {
            say(format_args!("{text}"));
            self.shown = text;
        }
    }
}

/// On a terminal it draws a bar. Elsewhere it prints a line a second, while there is news.
pub(crate) fn register(events: &DispatcherHandle, inputs: &Inputs, reducers: u32) -> Result<()> {
    let (files, skipped) = (inputs.files.len(), inputs.skipped);
    let bytes: u64 = inputs.files.iter().map(|file| file.size).sum();
    say(format_args!("files: {files}, size: {}, reducers: {reducers}", HumanBytes(bytes)));
    if skipped > 0 {
        say(format_args!("skipped links and special files: {skipped}"));
    }
    let style = ProgressStyle::with_template("{wide_bar} {msg} {elapsed}")?;
    let bar = ProgressBar::new(1000).with_style(style);
    events
        .post_every(Duration::from_millis(if bar.is_hidden() { 1000 } else { 100 }), || Refresh)?;
    let weight = |size: u64| (size as f64 + 1.0) / (bytes as f64 + files as f64);
    let view = events.local(View {
        bar,
        weights: inputs.files.iter().map(|file| weight(file.size)).collect(),
        reducers,
        partial: HashMap::new(),
        map: if files == 0 { 1.0 } else { 0.0 },
        reduce: 0.0,
        shown: String::new(),
        attempts: 0,
        failed: 0,
        twins: 0,
    });

    events.on_with(view, |view, Refresh, _| {
        view.show();
        Ok(())
    });
    events.on_with(view, |view, to: &ToAttempt, _| {
        match &to.event {
            AttemptEvent::Launch(launch) => {
                view.attempts += 1;
                view.twins += u64::from(launch.twin);
            }
            AttemptEvent::Heartbeat(beat) => view.advance(to.id.task, beat.0),
            _ => {}
        }
        Ok(())
    });
    events.on_with(view, |view, to: &ToTask, _| {
        view.failed += u64::from(matches!(to.event, TaskEvent::AttemptFailed(_)));
        Ok(())
    });
    events.on_with(view, |view, to: &ToJob, _| {
        match &to.event {
            JobEvent::Init(_) => view.show(),
            JobEvent::TaskSucceeded(done) => {
                view.advance(done.task, 1.0);
                view.partial.remove(&done.task);
            }
            _ => {}
        }
        Ok(())
    });
    events.on_with(view, |view, Finished { state, .. }, cx| {
        view.show();
        view.bar.finish_and_clear();
        let View { attempts, failed, twins, .. } = view;
        say(format_args!(
            "job {state} in {:.2?}; attempts: {attempts}, failed: {failed}, speculative: {twins}",
            cx.now()
        ));
        Ok(())
    });
    Ok(())
}
