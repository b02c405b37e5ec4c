//! Read-only HTTP routes. Anyone who can reach the pod can read them.

pub mod decisions;
pub mod groups;
pub mod nodes;
pub mod socket;

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use tokio::net::TcpListener;

use crate::store::Store;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// To be started once gRPC is listening with TLS loaded, which is all that `/readyz` stands for.
/// `/healthz` needs no more either, as the process exits when any of its tasks does.
pub async fn serve(listener: TcpListener, store: Arc<Store>) -> io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
        .route("/metrics", get(metrics))
        .route("/v1/groups", get(groups))
        .route("/v1/decisions", get(decisions));
    axum::serve(listener, routes.with_state(store)).await
}

async fn groups(State(store): State<Arc<Store>>) -> impl IntoResponse {
    let problems = store.health.problems();
    Json(store.read(|engine| groups::view(engine, problems, Timestamp::now())))
}

async fn decisions(State(store): State<Arc<Store>>) -> impl IntoResponse {
    Json(store.read(decisions::view))
}

async fn metrics(State(store): State<Arc<Store>>) -> Result<impl IntoResponse, StatusCode> {
    store.read(|engine| store.metrics().refresh(engine, Timestamp::now()));
    let page = store.metrics().render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], page))
}
