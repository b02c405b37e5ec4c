//! Custom resources, in whichever version the API server prefers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::discovery;
use kube::discovery::ApiGroup;
use parking_lot::Mutex;
use spot_expander_core::model::{CallOutcome, GroupId};

use crate::cloud::cached::Cached;
use crate::kube::{Cluster, within};
use crate::telemetry::ApiResult;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Providers are installed and upgraded while we run.
const KEEP_KINDS: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Kind<'a> {
    pub group: &'a str,
    pub name: &'a str,
    /// The permission that reading it takes.
    pub action: &'static str,
}

pub struct Api {
    pub cluster: Cluster,
    groups: Mutex<HashMap<String, Arc<Cached<ApiGroup>>>>,
}

impl Api {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, groups: Mutex::default() }
    }

    /// Older releases of Gardener's autoscaler put the namespace before a name.
    pub fn unqualified<'a>(&self, id: &'a GroupId) -> &'a str {
        let rest = id.as_ref().strip_prefix(&self.cluster.namespace);
        rest.and_then(|rest| rest.strip_prefix('.')).unwrap_or(id.as_ref())
    }

    pub async fn of(&self, kind: Kind<'_>) -> ApiResult<kube::Api<DynamicObject>> {
        let missing = format!(
            "the cluster has no CRD for {} in {}: is --machine-kubeconfig the right one?",
            kind.name, kind.group
        );
        let Cluster { client, namespace, .. } = &self.cluster;
        match self.resource(kind).await? {
            Some(found) => Ok(kube::Api::namespaced_with(client.clone(), namespace, &found)),
            None => self.cluster.health.record(kind.action, Err((CallOutcome::Refused, missing))),
        }
    }

    pub async fn has(&self, kind: Kind<'_>) -> ApiResult<bool> {
        Ok(self.resource(kind).await?.is_some())
    }

    pub async fn list(&self, kind: Kind<'_>) -> ApiResult<Vec<DynamicObject>> {
        // Version 0 is served from the API server's cache.
        let (api, cached) = (self.of(kind).await?, ListParams::default().match_any());
        Ok(self.cluster.health.record(kind.action, within(TIMEOUT, api.list(&cached)).await)?.items)
    }

    async fn resource(&self, kind: Kind<'_>) -> ApiResult<Option<ApiResource>> {
        let cache = Arc::clone(self.groups.lock().entry(kind.group.to_owned()).or_default());
        let read = async {
            let group = async {
                match discovery::group(&self.cluster.client, kind.group).await {
                    Err(kube::Error::Discovery(_)) => Ok(None),
                    read => read.map(Some),
                }
            };
            within(TIMEOUT, group).await.map_err(Some)?.ok_or(None)
        };
        match cache.get(KEEP_KINDS, read).await {
            Ok(group) => {
                let mut resources =
                    group.resources_by_stability().into_iter().map(|(resource, _)| resource);
                Ok(resources.find(|resource| resource.kind == kind.name))
            }
            Err(None) => Ok(None),
            Err(Some(fault)) => self.cluster.health.record(kind.action, Err(fault)),
        }
    }
}
