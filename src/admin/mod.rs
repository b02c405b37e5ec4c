//! Read-only HTTP routes. Those under `/v1` name pods and costs, so other hosts get only health and
//! metrics unless the operator allows more.

pub mod decisions;
pub mod groups;
mod listener;
pub mod mode;
pub mod nodes;
pub mod report;
pub mod socket;
pub mod verdict;
pub mod waiting;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use jiff::civil::Date;
use serde::Serialize;
use spot_expander_core::model::{PodKey, escape_json};
use spot_expander_core::record::Subject;
use tokio::net::TcpListener;

use self::mode::Names;
use crate::clock;
use crate::store::Store;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LOOPBACK_ONLY: &str =
    "/v1 answers only on loopback: use a port-forward, or give --allow-remote-reads\n";

/// To be started once gRPC is listening with TLS loaded, which is all that `/readyz` stands for.
/// `/healthz` needs no more either, as the process exits when any of its tasks does.
pub async fn serve(listener: TcpListener, store: Arc<Store>, allows_remote_reads: bool) {
    listener::serve(listener, routes(store, allows_remote_reads)).await;
}

/// Those for each peer.
fn routes(store: Arc<Store>, allows_remote_reads: bool) -> impl Fn(IpAddr) -> Router {
    let open = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
        .route("/metrics", get(metrics));
    let all = (open.clone())
        .route("/v1/groups", get(groups))
        .route("/v1/decisions", get(decisions))
        .route("/v1/pods/{namespace}/{name}", get(pod))
        .route("/v1/pods/{name}", get(pod_in_any_namespace))
        .route("/v1/incidents", get(incidents))
        .route("/v1/nodes/{name}", get(node))
        .route("/v1/report", get(report))
        .route("/v1/report/{since}", get(report))
        .with_state(Arc::clone(&store));
    let open =
        open.route("/v1/{*rest}", get((StatusCode::FORBIDDEN, LOOPBACK_ONLY))).with_state(store);
    move |peer| {
        if allows_remote_reads || peer.to_canonical().is_loopback() {
            all.clone()
        } else {
            open.clone()
        }
    }
}

async fn groups(State(store): State<Arc<Store>>) -> impl IntoResponse {
    let problems = store.health.problems();
    json(&store.read(|engine| groups::view(engine, problems, clock::now())))
}

async fn decisions(State(store): State<Arc<Store>>) -> impl IntoResponse {
    let handovers = story(&store, &Subject::Handovers);
    json(&store.read(|engine| decisions::view(engine, handovers)))
}

async fn pod(
    State(store): State<Arc<Store>>,
    Path((namespace, name)): Path<(String, String)>,
) -> impl IntoResponse {
    json(&story(&store, &Subject::Pod(PodKey::of_name(namespace.as_bytes(), name.as_bytes()))))
}

async fn node(State(store): State<Arc<Store>>, Path(name): Path<String>) -> impl IntoResponse {
    json(&story(&store, &Subject::Node(&name)))
}

/// The one in `default`, if there are several.
async fn pod_in_any_namespace(
    State(store): State<Arc<Store>>,
    Path(name): Path<String>,
) -> impl IntoResponse {
    let usual = PodKey::of_name(b"default", name.as_bytes());
    let pods = store.journal.lock().namesakes_of(usual);
    let only = pods.first().filter(|_| pods.len() == 1);
    let page = story(&store, &Subject::Pod(*only.unwrap_or(&usual)));
    json(&decisions::Story { namespaces: pods.len(), ..page })
}

async fn incidents(State(store): State<Arc<Store>>) -> impl IntoResponse {
    json(&story(&store, &Subject::Incidents))
}

async fn report(State(store): State<Arc<Store>>, since: Option<Path<Date>>) -> impl IntoResponse {
    let (problems, since) = (store.health.problems(), since.map(|Path(date)| date));
    json(&store.update(|engine| {
        engine.account(clock::now());
        report::view(engine.state().ledger(), since, mode::view(engine, &problems))
    }))
}

fn story(store: &Store, subject: &Subject<'_>) -> decisions::Story {
    let steps = store.journal.lock().story(subject);
    let problems = store.health.problems();
    let (mode, names) = store.read(|engine| (mode::view(engine, &problems), Names::of(engine)));
    decisions::Story { mode, names, steps, namespaces: 0 }
}

/// It may be printed on a terminal.
fn json<T: Serialize>(page: &T) -> Result<impl IntoResponse + use<T>, StatusCode> {
    let text = serde_json::to_string(page).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/json")], escape_json(&text)))
}

async fn metrics(State(store): State<Arc<Store>>) -> Result<impl IntoResponse, StatusCode> {
    store.read(|engine| store.metrics().refresh(engine, clock::now()));
    let page = store.metrics().render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], page))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn other_hosts_get_only_health_and_metrics_unless_more_is_allowed() {
        for (allowed, peer, path, status) in [
            (false, "10.0.0.7", "/healthz", 200),
            (false, "10.0.0.7", "/metrics", 200),
            (false, "10.0.0.7", "/v1/report", 403),
            (false, "::ffff:10.0.0.7", "/v1/pods/a/b", 403),
            (false, "127.0.0.1", "/v1/report", 200),
            (false, "::ffff:127.0.0.1", "/v1/groups", 200),
            (true, "10.0.0.7", "/v1/report", 200),
        ] {
            let routes = routes(Store::in_memory(), allowed)(peer.parse().unwrap());
            let reply = routes.oneshot(http::Request::get(path).body(Body::empty()).unwrap()).await;
            assert_eq!(reply.unwrap().status(), status, "{peer} {path}");
        }
    }
}
