//! Loopback fakes, and the built binary as a child process. Nothing here shares code with the
//! product: requests are encoded, and AWS's replies written, from their own specifications.

#![allow(dead_code, reason = "each test target uses a part")]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

pub mod aws;
pub mod cluster;
pub mod request;
pub mod sidecar;

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

/// Only bounds how long a broken test hangs. Nothing here asserts speed.
const PATIENCE: Duration = Duration::from_secs(40);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn serve(routes: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, routes).await });
    address
}

#[expect(deprecated, reason = "the provider that the product uses")]
pub fn install_crypto() {
    rustls::crypto::ring::default_provider().install_default().ok();
}
