//! Hadoop's real classes, in one JVM that sleeps between its rounds.

use std::{
    cell::RefCell,
    env, fs,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{Row, Total, rate};

pub const HADOOP: &str = "Hadoop";

const JARS: [&str; 3] = ["hadoop-client-api-", "hadoop-client-runtime-", "slf4j-api-"];

/// The JVM, which starts with its first round and ends when its input closes.
pub struct Hadoop(Option<Rc<RefCell<Jvm>>>);

struct Jvm {
    command: Command,
    running: Option<(Child, BufReader<ChildStdout>)>,
}

impl Hadoop {
    pub const ABSENT: Self = Self(None);

    /// Looks for Java and for the jars in `HADOOP_JARS`. The error says what is missing.
    pub fn find() -> Result<Self> {
        let folder = PathBuf::from(env::var_os("HADOOP_JARS").context(
            "HADOOP_JARS is not set; point it at a folder of Hadoop's jars, such as pyspark's `jars`",
        )?);
        let files: Vec<_> = fs::read_dir(&folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .with_context(|| format!("cannot read {}", folder.display()))?;
        let mut jars = Vec::new();
        for prefix in JARS {
            let jar = files.iter().find(|name| name.to_string_lossy().starts_with(prefix));
            let missing = || format!("no {prefix}*.jar in {}", folder.display());
            jars.push(folder.join(jar.with_context(missing)?));
        }
        Command::new("javac").arg("-version").output().context("no JDK: cannot run `javac`")?;

        let mut command = Command::new("java");
        command
            .args(["-Xms4g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"])
            .args(["-Dslf4j.internal.verbosity=ERROR", "-cp"])
            .arg(env::join_paths(jars)?)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/hadoop/Harness.java"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        Ok(Self(Some(Rc::new(RefCell::new(Jvm { command, running: None })))))
    }

    /// Adds Hadoop to `row`, if it is present. `request` is a line that `Harness.java` understands.
    /// `expected` gives the result to demand, and the amount of work that the rate counts.
    pub fn join(
        &self,
        row: Row,
        request: String,
        expected: impl Fn() -> (Total, u64) + 'static,
    ) -> Row {
        let Some(jvm) = self.0.clone() else { return row };
        row.slow_peer(HADOOP, move || {
            let (time, total) = jvm.borrow_mut().ask(&request)?;
            let (expected, work) = expected();
            total.check(expected)?;
            rate(work, time)
        })
    }
}

impl Jvm {
    fn ask(&mut self, request: &str) -> Result<(Duration, Total)> {
        let (child, output) = match &mut self.running {
            Some(running) => running,
            None => {
                let mut child = self.command.spawn().context("cannot run `java`")?;
                let output = BufReader::new(child.stdout.take().expect("piped"));
                self.running.insert((child, output))
            }
        };
        writeln!(child.stdin.as_ref().expect("piped"), "{request}").context("the JVM has ended")?;
        let mut answer = String::new();
        output.read_line(&mut answer)?;
        let numbers: Result<Vec<u64>, _> = answer.split_whitespace().map(str::parse).collect();
        let Ok(&[nanos, count, sum]) = numbers.as_deref() else {
            bail!("the JVM answered {answer:?} to {request:?}")
        };
        Ok((Duration::from_nanos(nanos), Total { count, sum }))
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.running {
            // `wait` closes the JVM's input first. Its exit status says nothing new.
            let _ = child.wait();
        }
    }
}
