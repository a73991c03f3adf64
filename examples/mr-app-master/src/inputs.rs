//! Turning the command line's paths into a list of files.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::master::InputFile;

pub(crate) struct Inputs {
    /// The largest first, so that it does not run alone at the end.
    pub(crate) files: Vec<InputFile>,
    /// How many links and special files the folders held.
    pub(crate) skipped: usize,
}

/// As `grep -r` does, it follows a link only if that is one of `paths`. So no loop is entered.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Inputs> {
    let (mut files, mut skipped) = (Vec::new(), 0);
    for root in paths {
        let kind = fs::metadata(root).with_context(|| format!("cannot read {}", root.display()))?;
        if kind.is_file() {
            files.push(InputFile { path: root.as_path().into(), size: kind.len() });
            continue;
        } else if !kind.is_dir() {
            bail!("{} is no file or folder, so a retry could not read it again", root.display());
        }
        for entry in WalkDir::new(root).min_depth(1) {
            let entry = entry?;
            if entry.file_type().is_file() {
                files.push(InputFile { size: entry.metadata()?.len(), path: entry.path().into() });
            } else if !entry.file_type().is_dir() {
                skipped += 1;
            }
        }
    }
    files.sort_unstable_by_key(|file| (Reverse(file.size), file.path.clone()));
    Ok(Inputs { files, skipped })
}

impl Inputs {
    /// Creates or empties a file, unless it is one of the inputs.
    pub(crate) fn create_other(&self, path: &Path) -> Result<File> {
        if let Ok(real) = path.canonicalize() {
            let is_it = |file: &InputFile| file.path.canonicalize().is_ok_and(|path| path == real);
            ensure!(!self.files.iter().any(is_it), "will not overwrite input {}", path.display());
        }
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    }
}
