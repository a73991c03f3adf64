//! Both ends of the wire. A push is one connection: `SERVICE VERSION`, answered by `ok`.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use crossbeam_channel::Sender;

use crate::log;
use crate::pipeline::{Client, Push};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A client, a service, and the version of it that the client now holds.
pub(crate) type Receipt = (Client, String, u32);

pub(crate) fn send(client: Client, push: Push) -> anyhow::Result<()> {
    let mut stream = TcpStream::connect_timeout(&client, TIMEOUT)?;
    stream.write_all(format!("{} {}\n", push.service, push.version).as_bytes())?;
    ensure!(read_line(&stream)? == "ok\n", "it hung up");
    Ok(())
}

fn read_line(stream: &TcpStream) -> anyhow::Result<String> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line)
}

pub(crate) fn listen() -> anyhow::Result<(TcpListener, Client)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot open a port")?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Starts a client, which hangs up on each service's first push of the version `misses`. It stands
/// for another process, so its thread is no part of the tree.
pub(crate) fn spawn(receipts: Sender<Receipt>, misses: Option<u32>) -> anyhow::Result<Client> {
    let (listener, client) = listen()?;
    let mut missed = HashSet::new();
    let mut serve = move || -> anyhow::Result<()> {
        let (mut stream, _) = listener.accept()?;
        let line = read_line(&stream)?;
        let (service, version) = line.trim_end().split_once(' ').context("not a push")?;
        let version = version.parse()?;
        if misses == Some(version) && missed.insert(service.to_owned()) {
            return Ok(());
        }
        receipts.send((client, service.to_owned(), version))?;
        Ok(stream.write_all(b"ok\n")?)
    };
    thread::Builder::new().name("client".into()).spawn(move || {
        loop {
            serve().unwrap_or_else(|error| log(format_args!("client {client}: {error}")));
        }
    })?;
    Ok(client)
}
