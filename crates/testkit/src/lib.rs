//! Loopback fakes, and the built binary as a child process. Nothing here shares code with the
//! product: requests are encoded, and the clouds' replies written, from their own specifications.

#![allow(
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use,
    reason = "these lints are for crates that promise an API"
)]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

pub mod cloud;
pub mod cluster;
pub mod control_plane;
pub mod kubelets;
pub mod machines;
pub mod manifests;
pub mod request;
pub mod sidecar;
pub mod streams;
pub mod workload;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};

/// Only bounds how long a broken test hangs. Nothing here asserts speed.
const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

pub async fn serve(routes: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, routes).await });
    address
}

/// Puts TLS in front of a server. Returns the URL and the certificate.
pub async fn terminate_tls(server: SocketAddr) -> (String, String) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config
        .with_no_client_auth()
        .with_single_cert(vec![pair.cert.der().clone()], pair.signing_key.into());
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut handshake.await?,
                    &mut TcpStream::connect(server).await?,
                )
                .await
            });
        }
    });
    (url, pair.cert.pem())
}

#[expect(deprecated, reason = "the provider that the product uses")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn install_crypto() {
    crypto().install_default().ok();
}
