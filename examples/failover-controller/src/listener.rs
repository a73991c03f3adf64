//! Takes heartbeats over loopback TCP, with a thread for each agent.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use creel::{DispatcherHandle, Service, ServiceContext, StopToken};
use socket2::{Domain, Socket, Type};

use crate::shards::{Heartbeat, ShardId, ToShard};

const MAX_AGENTS: usize = 256;
const MAX_LINE: u64 = 64;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Listener {
    address: SocketAddr,
    events: DispatcherHandle,
    socket: Option<TcpListener>,
    /// For `drain` to connect with. Opened in `start`, since no descriptor may be left at the stop.
    waker: Option<Socket>,
}

impl Listener {
    pub fn new(port: u16, events: DispatcherHandle) -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, port).into(), events, socket: None, waker: None }
    }
}

impl Service for Listener {
    fn name(&self) -> &str {
        "listener"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        let socket = TcpListener::bind(self.address)
            .with_context(|| format!("cannot listen on {}", self.address))?;
        self.address = socket.local_addr()?;
        // The port stays ours until the service is dropped, so `drain` can reach nobody else.
        self.socket = Some(socket.try_clone()?);
        self.waker = Some(Socket::new(Domain::IPV4, Type::STREAM, None)?);
        let (service, events) = (cx.clone(), self.events.clone());
        cx.spawn("acceptor", move |stop| {
            let mut agents = Vec::new();
            accept(&socket, &mut agents, &service, &events, &stop);
            // This wakes the threads that are blocked in a read.
            agents.iter().filter_map(Weak::upgrade).for_each(|a| drop(a.shutdown(Shutdown::Both)));
            Ok(())
        })?;
        log::info!("listening on {}", self.address);
        Ok(())
    }

    fn drain(&mut self, _: &ServiceContext) -> Result<()> {
        // A connection wakes the acceptor, to see its token. If there is no room for one, others
        // have woken it.
        if let Some(waker) = self.waker.take() {
            let _ = waker.connect_timeout(&self.address.into(), Duration::from_secs(1));
        }
        log::info!("no longer listening");
        Ok(())
    }
}

fn accept(
    socket: &TcpListener,
    agents: &mut Vec<Weak<TcpStream>>,
    cx: &ServiceContext,
    events: &DispatcherHandle,
    stop: &StopToken,
) {
    while let Some((stream, peer)) = next_agent(socket, stop) {
        agents.retain(|agent| agent.strong_count() > 0);
        if agents.len() == MAX_AGENTS {
            log::warn!("agent {peer} is refused: {MAX_AGENTS} are connected");
            continue;
        }
        let (stream, events) = (Arc::new(stream), events.clone());
        agents.push(Arc::downgrade(&stream));
        let body = move |stop| serve(&stream, peer, &events, &stop);
        if let Err(error) = cx.spawn(format!("agent {peer}"), body) {
            log::warn!("agent {peer} is refused: {error}");
        }
    }
}

/// `None` once `stop` has fired. An error of `accept` is one connection's, or a shortage that can
/// pass, so no error ends the daemon.
fn next_agent(socket: &TcpListener, stop: &StopToken) -> Option<(TcpStream, SocketAddr)> {
    let mut warned = false;
    loop {
        match socket.accept() {
            _ if stop.is_fired() => return None,
            Ok(agent) => return Some(agent),
            Err(error) if !warned => log::warn!("cannot accept agents for now: {error}"),
            Err(_) => {}
        }
        warned = true;
        // During a shortage `accept` fails at once, so the loop would spin.
        let _ = stop.wait_timeout(ACCEPT_BACKOFF);
    }
}

fn serve(
    stream: &TcpStream,
    peer: SocketAddr,
    events: &DispatcherHandle,
    stop: &StopToken,
) -> Result<()> {
    let (mut reader, mut accepted) = (BufReader::new(stream), 0u64);
    while !stop.is_fired() {
        match read_heartbeat(&mut reader) {
            // A full dispatcher makes this wait, and so TCP slows the agent down.
            Ok(Some(shard)) => events.post(ToShard::new(shard, Heartbeat))?,
            Ok(None) => break,
            // Returning this error would fail the daemon, for one agent's fault.
            Err(error) => {
                log::warn!("agent {peer} is dropped: {error:#}");
                break;
            }
        }
        accepted += 1;
    }
    log::info!("agent {peer} has left; heartbeats accepted: {accepted}");
    Ok(())
}

/// `None` at the end of the stream. A line that is cut off there may be half a number, and is dropped.
fn read_heartbeat(reader: &mut impl BufRead) -> Result<Option<ShardId>> {
    let mut line = String::new();
    while line.trim().is_empty() {
        line.clear();
        let length = reader.take(MAX_LINE).read_line(&mut line)?;
        if !line.ends_with('\n') {
            ensure!((length as u64) < MAX_LINE, "a line is longer than {MAX_LINE} bytes");
            return Ok(None);
        }
    }
    let text = line.trim();
    text.parse().map(Some).with_context(|| format!("{text:?} is not a shard's number"))
}
