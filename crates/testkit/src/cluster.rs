//! As much of a Kubernetes API server as the sidecar reads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Objects {
    /// The provider ids of the Ready nodes.
    pub ready: Vec<String>,
    pub autoscaler_pod: Value,
    /// The sizes in cluster-autoscaler's cache. Until there are any, its status is empty.
    pub cached: BTreeMap<String, u32>,
    pub denies_status: bool,
    pub status_reads: usize,
    /// Of the config map `renamed-status`.
    pub renamed_status_reads: usize,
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
            .route("/api/v1/pods", get(no_pods))
            .route(
                "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status",
                get(status),
            )
            .route(
                "/api/v1/namespaces/kube-system/configmaps/renamed-status",
                get(async |State(objects): Shared| {
                    objects.lock().renamed_status_reads += 1;
                    Json(json!({"metadata": {}}))
                }),
            )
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

async fn no_pods(RawQuery(query): RawQuery) -> String {
    if query.is_some_and(|query| query.contains("watch=true")) {
        std::future::pending::<()>().await;
    }
    json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string()
}

async fn status(State(objects): Shared) -> Result<Json<Value>, StatusCode> {
    let mut objects = objects.lock();
    objects.status_reads += 1;
    if objects.denies_status {
        return Err(StatusCode::FORBIDDEN);
    }
    Ok(Json(status_map(&objects.cached)))
}

/// Cluster-autoscaler's status, as a loop that ends now with these sizes in its cache writes it.
pub fn status_map(cached: &BTreeMap<String, u32>) -> Value {
    let groups = cached.iter().map(|(name, size)| {
        json!({"name": name, "health": {"cloudProviderTarget": size, "maxSize": 100}})
    });
    let status = json!({
        "clusterWide": {"health": {"lastProbeTime": Timestamp::now()}},
        "nodeGroups": groups.collect::<Vec<_>>(),
    });
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"},
        "data": {"status": status.to_string()},
    })
}
