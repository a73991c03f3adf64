//! A service that owns a tokio runtime and an axum server.

use std::io::{self, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use axum::{Router, routing::post};
use creel::{AsyncDispatcher, CompositeService, Request, Service, ServiceContext};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch, task::JoinHandle};

use crate::common::{Log, PATIENCE, started};

struct Http {
    runtime: Runtime,
    unstarted: Option<(TcpListener, Router)>,
    server: Option<JoinHandle<io::Result<()>>>,
    draining: watch::Sender<bool>,
}

impl Service for Http {
    fn name(&self) -> &str {
        "http"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        let ((listener, routes), token) =
            (self.unstarted.take().context("twice")?, cx.stop_token());
        let server = axum::serve(listener, routes)
            .with_graceful_shutdown(async move { token.wait_async().await });
        self.server = Some(self.runtime.spawn(server.into_future()));
        Ok(())
    }

    fn drain(&mut self, _: &ServiceContext) -> Result<()> {
        self.draining.send_replace(true);
        Ok(self.runtime.block_on(self.server.take().context("not started")?)??)
    }
}

#[test]
fn a_stopping_server_answers_every_request_that_it_has_taken() -> Result<()> {
    let dispatcher = AsyncDispatcher::builder("tickets").capacity(1).build();
    let (events, taken) = (dispatcher.handle(), Log::<()>::new());
    events.on_with(events.local(0), |last, request: &Request<(), u8>, _| {
        *last += 1;
        request.reply(*last);
        Ok(())
    });
    let ((draining, mut is_draining), log) = (watch::channel(false), taken.clone());
    // The requests reach the dispatcher only once the stop is under way.
    let take_ticket = async move || {
        log.push(());
        is_draining.wait_for(|&is_draining| is_draining).await.unwrap();
        events.request_async::<_, u8>(()).await.unwrap().to_string()
    };
    let runtime = Runtime::new()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let unstarted = Some((listener, Router::new().route("/", post(take_ticket))));
    let http = Http { runtime, unstarted, server: None, draining };
    let tree = started(CompositeService::new("app").with(dispatcher).with(http));

    let clients = [(); 8].map(|()| {
        let mut client = TcpStream::connect(address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(b"POST / HTTP/1.0\r\n\r\n").unwrap();
        client
    });
    taken.wait_until(|taken| taken.len() == 8);
    tree.stop()?;
    let mut tickets = clients.map(|client| io::read_to_string(client).unwrap().pop().unwrap());
    tickets.sort_unstable();
    assert_eq!(String::from_iter(tickets), "12345678");
    Ok(())
}
