//! The service that submits a job for each file, and cancels them all when it is stopped.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use creel::{JobHandle, Mode, SchedulerHandle, Service, ServiceContext};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use walkdir::WalkDir;

use crate::{checksum, report};

const BAR: &str = "{prefix:24!} [{wide_bar}] {binary_bytes:>10} / {binary_total_bytes:10}";

/// A file's job, or the reason why it has none.
pub(crate) type Item = (PathBuf, anyhow::Result<JobHandle<String>>);

pub(crate) struct Runner {
    pub(crate) jobs: SchedulerHandle,
    pub(crate) mode: Mode,
    pub(crate) folders: Vec<PathBuf>,
}

impl Service for Runner {
    fn name(&self) -> &str {
        "files"
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        let style = ProgressStyle::with_template(BAR)?.progress_chars("=> ");
        let (screen, mut bars, mut items) = (MultiProgress::new(), HashMap::new(), Vec::new());
        for folder in &self.folders {
            let group = match self.mode {
                Mode::Fifo => self.mode.to_string(),
                Mode::Para => report::shown(folder),
            };
            let bar = bars.entry(group.clone()).or_insert_with(|| {
                screen.add(ProgressBar::new(0).with_style(style.clone()).with_prefix(group.clone()))
            });
            let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
            items.extend(walk.take_while(|_| !cx.is_stopping()).filter_map(|entry| match entry {
                Ok(entry) => {
                    let job = self.submit(&group, entry.path(), entry.depth() == 0, bar);
                    Some((entry.into_path(), job.transpose()?))
                }
                Err(error) => {
                    let path = error.path().unwrap_or(folder).to_owned();
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    Some((path, Err(anyhow!(cause))))
                }
            }));
        }
        let (listed_all, tree) = (!cx.is_stopping(), cx.clone());
        Ok(cx.spawn("report", move |_| {
            let verdict = report::print(items, &screen);
            bars.values().for_each(ProgressBar::abandon);
            tree.request_stop();
            verdict?;
            ensure!(listed_all, "interrupted before all files were listed");
            Ok(())
        })?)
    }

    /// Without this, a stop would finish every job that has been accepted.
    fn drain(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        // All are paused first, or a worker freed by one group would start a job of the next.
        let groups = self.jobs.groups();
        groups.iter().try_for_each(|group| self.jobs.pause_group(&group.name))?;
        for group in groups {
            self.jobs.destroy_group(&group.name);
        }
        Ok(())
    }
}

impl Runner {
    /// `None` for a folder, and for a pipe, socket or device that the user has not `named`.
    fn submit(
        &self,
        group: &str,
        path: &Path,
        named: bool,
        bar: &ProgressBar,
    ) -> anyhow::Result<Option<JobHandle<String>>> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            ensure!(metadata.is_dir() || !named, "not a folder or a regular file");
            return Ok(None);
        }
        bar.inc_length(metadata.len());
        let (path, bar) = (path.to_owned(), bar.clone());
        Ok(Some(self.jobs.submit(group, move |cx| checksum::of(&path, cx, &bar))?))
    }
}
