//! As much of a Kubernetes API server as the sidecar reads.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Objects {
    /// The provider ids of the Ready nodes.
    pub ready: Vec<String>,
    /// By number, as requests name them.
    pub pending: Vec<u32>,
    pub autoscaler_pod: Value,
    /// How long a list of pods takes.
    pub latency: Duration,
}

pub struct FakeCluster {
    pub objects: Arc<Mutex<Objects>>,
    address: SocketAddr,
}

type Shared = State<Arc<Mutex<Objects>>>;

impl FakeCluster {
    pub async fn start() -> Self {
        let objects = Arc::default();
        let routes = Router::new()
            .route("/api/v1/nodes", get(nodes))
            .route("/api/v1/pods", get(pods))
            .route(
                "/api/v1/namespaces/kube-system/configmaps/{name}",
                get(async || Json(json!({"metadata": {}})))
                    .patch(async || Json(json!({"metadata": {}}))),
            )
            .route(
                "/api/v1/namespaces/kube-system/pods/autoscaler",
                get(async |State(objects): Shared| Json(objects.lock().autoscaler_pod.clone())),
            );
        Self { address: super::serve(routes.with_state(Arc::clone(&objects))).await, objects }
    }

    pub fn kubeconfig(&self) -> String {
        kubeconfig(&json!({"server": format!("http://{}", self.address)}), &json!({}))
    }
}

pub fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "kube-system"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    config.to_string()
}

/// A watch reports every node as changed, and closes.
async fn nodes(State(objects): Shared, RawQuery(query): RawQuery) -> String {
    let watching = query.is_some_and(|query| query.contains("watch=true"));
    tokio::time::sleep(Duration::from_millis(if watching { 200 } else { 0 })).await;
    let ready = objects.lock().ready.clone();
    let nodes = ready.iter().map(|id| {
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": id.rsplit('/').next(), "resourceVersion": "1"},
            "spec": {"providerID": id},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })
    });
    if watching {
        nodes.map(|node| json!({"type": "MODIFIED", "object": node}).to_string() + "\n").collect()
    } else {
        json!({"metadata": {"resourceVersion": "1"}, "items": nodes.collect::<Vec<_>>()})
            .to_string()
    }
}

async fn pods(State(objects): Shared) -> Json<Value> {
    let latency = objects.lock().latency;
    tokio::time::sleep(latency).await;
    let pod = |n: &u32| json!({"metadata": {"namespace": "default", "name": format!("pod-{n}"), "uid": format!("uid-{n}")}});
    Json(
        json!({"metadata": {}, "items": objects.lock().pending.iter().map(pod).collect::<Vec<_>>()}),
    )
}
