//! The real process, on real files and real SQLite.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::{TempDir, tempdir};

struct Folder(TempDir);

fn in_time<T: Send + 'static>(wait: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait()));
    receiver.recv_timeout(Duration::from_secs(60)).expect("the process answers in time")
}

impl Folder {
    /// A folder whose `in.jsonl` holds `lines`.
    fn with(lines: impl AsRef<[u8]>) -> Self {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("in.jsonl"), lines).unwrap();
        Self(folder)
    }

    fn spawn(&self, args: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_swap-master"));
        command.current_dir(&self.0).args(args.split(' ')).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, args: &str) -> Output {
        let child = self.spawn(args);
        in_time(|| child.wait_with_output().unwrap())
    }

    #[track_caller]
    fn copy(&self, args: &str) {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
    }

    /// The copy fails with this message, and no file appears, goes or changes.
    #[track_caller]
    fn refuses(&self, args: &str, message: &str) {
        let (before, output) = (self.files(), self.run(args));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{said}");
        assert!(self.files() == before, "the files have changed");
    }

    fn files(&self) -> BTreeMap<OsString, Vec<u8>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().unwrap().is_file());
        files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn db(&self, name: &str) -> Connection {
        Connection::open(self.0.path().join(name)).unwrap()
    }

    fn query(&self, name: &str, sql: &str) -> String {
        self.db(name).query_row(sql, [], |row| row.get(0)).unwrap()
    }
}

/// Through all four pairings.
fn round_trip(lines: &str) -> String {
    let folder = Folder::with(lines);
    for args in ["in.jsonl a.jsonl", "a.jsonl b.sqlite", "b.sqlite c.sqlite", "c.sqlite d.jsonl"] {
        folder.copy(&format!("--table a\"b;-- {args}"));
    }
    folder.read("d.jsonl")
}

#[test]
fn strings_integers_floats_and_nulls_survive_a_round_trip() {
    let values = r#"1 1.0 "1" "1.0" 0 0.0 -0.0 null "" "null" "a\u0000b\n\"é😀" 0.1 5e-324
        9223372036854775807 -9223372036854775808 0.30000000000000004 2.2250738585072014e-308"#;
    let lines: String = values.split_whitespace().map(|v| format!("{{\"v\":{v}}}\n")).collect();
    assert_eq!(round_trip(&lines), lines);
}

#[test]
fn any_float_comes_back_with_the_same_bits() {
    let mut dice = fastrand::Rng::with_seed(1);
    let floats = (0..2000).map(|_| f64::from_bits(dice.u64(..))).filter(|float| float.is_finite());
    let floats: Vec<_> = floats.collect();
    let line = |float| format!("{{\"v\":{float:e}}}\n{{\"v\":{float:.16e}}}\n");
    let back = round_trip(&floats.iter().map(line).collect::<String>());
    let bits = |line: &str| line[5..line.len() - 1].parse::<f64>().unwrap().to_bits();
    assert!(back.lines().map(bits).eq(floats.iter().flat_map(|float| [float.to_bits(); 2])));
}

#[test]
fn any_column_names_survive_a_round_trip() {
    let line = r#"{"id":1,"ID":2,"Id":3,"":4,"a\"b":5,"a\u0000b":6,"a\u0000c":7,"rowid":8,"select":9,"é":10,"É":11,"swap-master:1:\"ID\"":12,"?1":13,"true":14}"#;
    assert_eq!(round_trip(line), format!("{line}\n"));
}

#[test]
fn a_bom_crlf_empty_lines_and_the_order_of_keys_make_no_difference() {
    let saved = "\u{feff}{\"a\":1,\"b\":2}\r\n\r\n  \r\n{ \"b\": 4, \"a\": 3 }";
    assert_eq!(round_trip(saved), "{\"a\":1,\"b\":2}\n{\"a\":3,\"b\":4}\n");
}

#[test]
fn what_only_json_can_hold_passes_to_json_and_is_refused_by_sqlite_with_its_line() {
    for (second, why) in [
        (r#"{"v":true}"#, r#""v" is a boolean"#),
        (r#"{"v":[1,{"x":2}]}"#, r#""v" is a nested value"#),
        (r#"{"v":9223372036854775808}"#, r#""v" is an integer beyond 64 bits"#),
        (r#"{"v":9007199254740993.0}"#, r#""v" is a number that"#),
        (r#"{"v":1e999}"#, r#""v" is a number that"#),
        (r#"{"v":1e-999}"#, r#""v" is a number that"#),
        (r#"{"v":"\ud800"}"#, r#""v" is a string with half"#),
        (r#"{"v":1,"w":2}"#, r#"the first row has no key "w""#),
        ("{}", r#"the row lacks ["v"]"#),
    ] {
        let folder = Folder::with(format!("{{\"v\":1}}\n{second}\n"));
        folder.refuses("in.jsonl out.sqlite", &format!("in.jsonl, line 2: {why}"));
        folder.copy("in.jsonl out.jsonl");
        assert_eq!(folder.read("out.jsonl"), folder.read("in.jsonl"));
    }
    Folder::with("").refuses("in.jsonl out.sqlite", "there are no rows");
}

#[test]
fn a_malformed_line_is_refused_with_its_number() {
    for bad in [&b"{\"v\":1,\"v\":2}"[..], b"[1]", b"{\"v\":", b"{} {}", b"{\"v\":\"\xff\"}"] {
        Folder::with([b"{}\n\n", bad].concat()).refuses("in.jsonl out.jsonl", "in.jsonl, line 3");
    }
}

#[test]
fn what_only_sqlite_can_hold_passes_to_sqlite_and_is_refused_by_json_with_its_row() {
    for (value, why) in
        [("x'00ff'", "a BLOB"), ("-9e999", "infinite"), ("CAST(x'ff' AS TEXT)", "text that is not")]
    {
        let folder = Folder::with("");
        let fill = format!("CREATE TABLE data (v); INSERT INTO data VALUES (1), ({value})");
        folder.db("in.sqlite").execute_batch(&fill).unwrap();
        folder.refuses("in.sqlite out.jsonl", &format!("in.sqlite, row 2: \"v\" is {why}"));
        folder.copy("in.sqlite out.sqlite");
        let dump = "SELECT group_concat(typeof(v) || hex(v)) FROM data";
        assert_eq!(folder.query("out.sqlite", dump), folder.query("in.sqlite", dump));
    }
}

#[test]
fn an_empty_table_keeps_its_columns() {
    let folder = Folder::with("");
    folder.db("in.sqlite").execute_batch("CREATE TABLE data (a, b)").unwrap();
    folder.copy("in.sqlite out.sqlite");
    let columns = "SELECT group_concat(name) FROM pragma_table_info('data')";
    assert_eq!(folder.query("out.sqlite", columns), "a,b");
}

#[test]
fn a_target_that_exists_needs_overwrite_and_outlasts_a_failure() {
    for target in ["out.jsonl", "out.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy(&format!("in.jsonl {target}"));
        folder.refuses(&format!("in.jsonl {target}"), "--overwrite");
        fs::write(folder.0.path().join("in.jsonl"), "{\"w\":2}\nbroken\n").unwrap();
        folder.refuses(&format!("--overwrite in.jsonl {target}"), "line 2");
        fs::write(folder.0.path().join("in.jsonl"), "{\"w\":2}\n").unwrap();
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
    fs::write(folder.0.path().join("text.sqlite"), "not a database").unwrap();
    folder.refuses("absent.sqlite out.jsonl", "cannot read absent.sqlite");
    folder.refuses("text.sqlite out.jsonl", "cannot read text.sqlite");
    folder.refuses("--overwrite in.jsonl text.sqlite", "cannot write text.sqlite");
    folder.refuses("in.jsonl absent/out.jsonl", "cannot write absent/out.jsonl");
    folder.refuses("in.jsonl out.csv", "out.csv is no known kind");
    folder.refuses("--table t db.sqlite out.jsonl", r#"--table with one of ["data"]"#);
    folder.refuses("--overwrite in.jsonl ./in.jsonl", "the same file");
    folder.refuses("--overwrite db.sqlite db.sqlite", "the same file");
}

/// The source is a pipe that never ends, so only the signal can end the copy.
#[cfg(unix)]
fn kill_in_mid_copy(folder: &Folder, signal: &'static str, target: &str) -> Output {
    use std::io::Write;
    let pipe = folder.0.path().join("pipe.jsonl");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let child = folder.spawn(&format!("--overwrite pipe.jsonl {target}"));
    in_time(move || {
        let mut pipe = fs::File::options().write(true).open(pipe).unwrap();
        let line = format!("{{\"w\":\"{}\"}}\n", "x".repeat(1000));
        // More than SQLite's cache holds, so pages have reached the file.
        (0..5000).for_each(|_| pipe.write_all(line.as_bytes()).unwrap());
        let kill = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        while pipe.write_all(line.as_bytes()).is_ok() {}
        child.wait_with_output().unwrap()
    })
}

#[cfg(unix)]
#[test]
fn ctrl_c_interrupts_the_copy_and_leaves_every_file_as_it_was() {
    for target in ["old.jsonl", "old.sqlite", "new.jsonl", "new.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy("in.jsonl old.jsonl");
        folder.copy("in.jsonl old.sqlite");
        let (before, output) = (folder.files(), kill_in_mid_copy(&folder, "INT", target));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("interrupted"), "{output:?}");
        assert!(folder.files() == before, "{target}: the files have changed");
    }
}

#[cfg(unix)]
#[test]
fn the_target_has_its_old_rows_even_after_sigkill() {
    for target in ["old.jsonl", "old.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy(&format!("in.jsonl {target}"));
        assert!(!kill_in_mid_copy(&folder, "KILL", target).status.success());
        folder.copy(&format!("{target} back.jsonl"));
        assert_eq!(folder.read("back.jsonl"), "{\"v\":1}\n");
    }
}
