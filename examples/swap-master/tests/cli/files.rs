//! What happens to the source, the target and the files beside them.

use std::fs;

use crate::folder::Folder;

#[test]
fn a_target_that_exists_needs_overwrite_and_outlasts_a_failure() {
    for target in ["out.jsonl", "out.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy(&format!("in.jsonl {target}"));
        folder.refuses(&format!("in.jsonl {target}"), "--overwrite");
        fs::write(folder.path("in.jsonl"), "{\"w\":2}\nbroken\n").unwrap();
        folder.refuses(&format!("--overwrite in.jsonl {target}"), "line 2");
        fs::write(folder.path("in.jsonl"), "{\"w\":2}\n").unwrap();
        folder.copy(&format!("--overwrite in.jsonl {target}"));
        folder.copy(&format!("{target} back.jsonl"));
        assert_eq!(folder.read("back.jsonl"), "{\"w\":2}\n");
    }
}

#[test]
fn overwriting_a_table_keeps_the_other_tables_even_those_that_refer_to_it() {
    let folder = Folder::with("{\"id\":2}\n");
    let fill = "CREATE TABLE data (id INTEGER PRIMARY KEY); INSERT INTO data VALUES (1);
        CREATE TABLE other (id REFERENCES data ON DELETE CASCADE); INSERT INTO other VALUES (1)";
    folder.db("out.sqlite").execute_batch(fill).unwrap();
    folder.copy("--overwrite in.jsonl out.sqlite");
    assert_eq!(folder.query("out.sqlite", "SELECT data.id || other.id FROM data, other"), "21");
}

#[test]
fn a_wrong_source_or_target_is_named() {
    let folder = Folder::with("{\"v\":1}\n");
    folder.copy("in.jsonl db.sqlite");
    fs::write(folder.path("text.sqlite"), "not a database").unwrap();
    folder.refuses("absent.sqlite out.jsonl", "cannot read absent.sqlite");
    folder.refuses("text.sqlite out.jsonl", "cannot read text.sqlite");
    folder.refuses("--overwrite in.jsonl text.sqlite", "cannot write text.sqlite");
    folder.refuses("in.jsonl absent/out.jsonl", "cannot write absent/out.jsonl");
    folder.refuses("in.jsonl out.csv", "out.csv is no known kind");
    folder.refuses("--table t db.sqlite out.jsonl", r#"--table with one of ["data"]"#);
    folder.refuses("--overwrite in.jsonl ./in.jsonl", "the same file");
    folder.refuses("--overwrite db.sqlite db.sqlite", "the same file");
}

/// Leaves `out.sqlite` and its journals as a writer that was killed would.
fn crashed_writer(journal_mode: &str) -> Folder {
    let (live, folder) = (Folder::with(""), Folder::with("{\"v\":1}\n"));
    let db = live.db("out.sqlite");
    let fill = format!(
        "PRAGMA journal_mode = {journal_mode}; PRAGMA cache_size = 1;
        CREATE TABLE other (v); INSERT INTO other VALUES ('kept');
        CREATE TABLE big (v); INSERT INTO big VALUES (zeroblob(100000));
        BEGIN; UPDATE other SET v = 'uncommitted'; INSERT INTO big VALUES (zeroblob(100000))"
    );
    db.execute_batch(&fill).unwrap();
    for (name, bytes) in live.files().into_iter().filter(|(name, _)| name != "in.jsonl") {
        fs::write(folder.0.path().join(name), bytes).unwrap();
    }
    folder
}

#[test]
fn the_journal_of_a_removed_or_emptied_database_is_named_and_kept() {
    for (mode, journal) in [("DELETE", "out.sqlite-journal"), ("WAL", "out.sqlite-wal")] {
        let folder = crashed_writer(mode);
        fs::remove_file(folder.path("out.sqlite")).unwrap();
        folder.refuses("in.jsonl out.sqlite", journal);
        folder.refuses("--overwrite in.jsonl out.sqlite", journal);
        fs::write(folder.path("out.sqlite"), "").unwrap();
        folder.refuses("--overwrite in.jsonl out.sqlite", journal);
        folder.refuses("out.sqlite back.jsonl", journal);
    }
    let folder = Folder::with("{\"v\":1}\n");
    fs::write(folder.path("out.sqlite-shm"), "").unwrap();
    folder.refuses("in.jsonl out.sqlite", "out.sqlite-shm");
}

const BOTH_TABLES: &str = "SELECT other.v || data.v FROM other, data";

#[test]
fn a_database_keeps_the_rows_in_its_own_wal() {
    let folder = crashed_writer("WAL");
    folder.copy("--overwrite in.jsonl out.sqlite");
    assert_eq!(folder.query("out.sqlite", BOTH_TABLES), "kept1");
}

#[test]
fn a_target_with_a_write_to_roll_back_is_refused_until_it_has_been_read() {
    let folder = crashed_writer("DELETE");
    folder.refuses("--overwrite in.jsonl out.sqlite", "read the database once");
    folder.copy("--table other out.sqlite other.jsonl");
    folder.copy("--overwrite in.jsonl out.sqlite");
    assert_eq!(folder.query("out.sqlite", BOTH_TABLES), "kept1");
}

#[test]
fn a_journal_that_outlasts_its_commit_is_no_obstacle() {
    let folder = Folder::with("{\"v\":1}\n");
    let fill = "PRAGMA journal_mode = PERSIST; CREATE TABLE other (v)";
    folder.db("out.sqlite").execute_batch(fill).unwrap();
    assert!(folder.path("out.sqlite-journal").exists());
    folder.copy("--overwrite in.jsonl out.sqlite");
}

#[test]
fn the_journal_of_a_replaced_database_is_named_and_kept() {
    for (mode, journal) in [("DELETE", "out.sqlite-journal"), ("WAL", "out.sqlite-wal")] {
        let folder = crashed_writer(mode);
        folder.copy("in.jsonl backup.sqlite");
        fs::rename(folder.path("backup.sqlite"), folder.path("out.sqlite")).unwrap();
        folder.refuses("--overwrite in.jsonl out.sqlite", journal);
    }
}

#[cfg(unix)]
#[test]
fn a_link_stays_a_link_and_a_dangling_one_is_refused() {
    for (link, file) in [("link.jsonl", "file.jsonl"), ("link.sqlite", "file.sqlite")] {
        let folder = Folder::with("{\"v\":1}\n");
        std::os::unix::fs::symlink(file, folder.path(link)).unwrap();
        for flag in ["--overwrite ", ""] {
            folder.refuses(&format!("{flag}in.jsonl {link}"), "is a link that leads to no file");
        }
        folder.copy(&format!("in.jsonl {file}"));
        folder.copy(&format!("--overwrite in.jsonl {link}"));
        assert!(folder.path(link).is_symlink());
    }
}

/// A sync shows only after a power cut, so the test makes it fail and looks for the error.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_copy_succeeds_only_once_the_folder_is_synced() {
    let folder = Folder::with("{\"v\":1}\n");
    let mut cc = std::process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "tests/cli/fail_folder_sync.c", "-o"]).arg(folder.path("fail.so"));
    assert!(cc.status().unwrap().success());
    let fails = |args: &str| {
        let mut command = folder.command(args);
        command.env("LD_PRELOAD", folder.path("fail.so"));
        let output = crate::folder::in_time(move || command.output().unwrap());
        assert_eq!(output.status.code(), Some(1), "{args}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    for target in ["out.jsonl", "out.sqlite"] {
        assert!(fails(&format!("in.jsonl {target}")).contains("cannot sync its folder"));
        assert!(folder.path(target).exists(), "the sync must follow the rename");
    }
    assert!(fails("--overwrite in.jsonl out.sqlite").contains("cannot commit"));
}
