//! A file that is written beside its target, and takes its place in one step or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Dropping it removes the file.
pub(crate) struct Staged {
    pub(crate) file: NamedTempFile,
    pub(crate) target: PathBuf,
    overwrite: bool,
}

impl Staged {
    pub(crate) fn new(target: &Path, overwrite: bool) -> Result<Self> {
        // A link stays a link: the file behind it is replaced.
        let exists = target.symlink_metadata().is_ok();
        let target = if exists { target.canonicalize()? } else { path::absolute(target)? };
        let folder = target.parent().context("it is not a file")?;
        let file = tempfile::Builder::new()
            .prefix(".swap-master-")
            .make_in(folder, |path| File::create_new(path))?;
        if let Ok(old) = fs::metadata(&target) {
            ensure!(old.is_file(), "it is not a file");
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Self { file, target, overwrite })
    }

    pub(crate) fn commit(self) -> Result<()> {
        let Self { file, target, overwrite } = self;
        file.as_file().sync_all()?;
        let moved = if overwrite { file.persist(&target) } else { file.persist_noclobber(&target) };
        moved.map_err(|e| e.error).with_context(|| format!("cannot write {}", target.display()))?;
        sync_folder(&target)
            .with_context(|| format!("wrote {}, but cannot sync its folder", target.display()))
    }
}

/// A power cut can undo a rename until the folder is synced. Only Unix syncs a folder this way.
fn sync_folder(file: &Path) -> io::Result<()> {
    match file.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
