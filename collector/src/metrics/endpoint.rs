//! `--listen`: the pages that are served, and how the collection loop hands them over.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use super::http::{Page, Status};
use super::{Metrics, labels, server};
use crate::summary::Summary;

const DEFAULT_PORT: u16 = 9477;

/// A port alone means loopback. Other interfaces have to be named.
pub fn parse_address(text: &str) -> Result<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // Templates put brackets round an address of either family.
    let bare = text.replace(['[', ']'], "");
    if !text.contains("]:")
        && let Ok(address) = bare.parse()
    {
        return Ok(SocketAddr::new(address, DEFAULT_PORT));
    }
    let (host, port) = (bare.rsplit_once(':'))
        .and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)))
        .context("give a port, or an address and a port, as in 9477, 0.0.0.0:9477 or [::]:9477")?;
    let found = (host, port).to_socket_addrs().ok();
    (found.and_then(|mut addresses| addresses.next()))
        .with_context(|| format!("the name {host:?} does not resolve; give an IP address"))
}

pub struct Endpoint {
    pub address: SocketAddr,
    published: Arc<Mutex<Published>>,
}

#[derive(Clone)]
struct Published {
    metrics: Page,
    down: Option<String>,
    at: Instant,
}

impl Published {
    fn of(metrics: &Metrics) -> Self {
        Self {
            metrics: Page::new(Status::Ok, CONTENT_TYPE, &metrics.render()),
            down: metrics.down.as_deref().map(labels::reason),
            at: Instant::now(),
        }
    }

    fn page(self, path: &str, stale_after: Duration) -> Page {
        match (path, self.down.as_deref()) {
            ("/", _) => Page::plain(Status::Ok, "memlens serves /metrics and /healthz"),
            // Old counters would pass for an idle, healthy host.
            ("/metrics" | "/healthz" | "/health", _) if self.at.elapsed() > stale_after => {
                Page::plain(Status::Unavailable, "collection has stalled")
            }
            ("/metrics", _) => self.metrics,
            ("/healthz" | "/health", down) => match down {
                None => Page::plain(Status::Ok, "ok"),
                Some(Summary::PAUSED) => Page::plain(Status::Ok, Summary::PAUSED),
                Some(reason) => Page::plain(Status::Unavailable, reason),
            },
            _ => Page::plain(Status::NotFound, "try /metrics or /healthz"),
        }
    }
}

impl Endpoint {
    /// Starts serving. The caller publishes again at least once each `interval`.
    pub fn start(address: SocketAddr, metrics: &Metrics, interval: Duration) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        let endpoint = Self {
            address: listener.local_addr()?,
            published: Arc::new(Mutex::new(Published::of(metrics))),
        };
        let published = endpoint.published.clone();
        let stale_after = interval.saturating_mul(3).max(Duration::from_mins(1));
        server::spawn(listener, move |path| {
            let latest = (published.lock().unwrap_or_else(PoisonError::into_inner)).clone();
            latest.page(path, stale_after)
        })?;
        Ok(endpoint)
    }

    pub fn publish(&self, metrics: &Metrics) {
        let latest = Published::of(metrics);
        *self
            .published
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = latest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_named_address_leaves_loopback() {
        for (text, expected) in [
            ("9100", "127.0.0.1:9100"),
            (":9100", "127.0.0.1:9100"),
            ("0.0.0.0:9100", "0.0.0.0:9100"),
            ("0.0.0.0", "0.0.0.0:9477"),
            ("[192.0.2.1]:9100", "192.0.2.1:9100"),
            ("[::]:9100", "[::]:9100"),
            ("::1", "[::1]:9477"),
        ] {
            assert_eq!(super::parse_address(text).unwrap().to_string(), expected);
        }
        assert!(super::parse_address("70000").is_err());
    }
}
