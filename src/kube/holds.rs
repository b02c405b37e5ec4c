//! The config map that keeps hand-over's holds. A role that may not touch it does without.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use spot_expander_core::handover::SharedHolds;

use super::{Cluster, Writer, within};
use crate::telemetry::ApiResult;

pub const NAME: &str = "spot-expander-holds";
const KEY: &str = "holds";
/// The first read comes before we listen, so it must not hold a restart up for long.
const TIMEOUT: Duration = Duration::from_secs(2);

/// As they were read. A write from this fails if they have changed since.
pub struct StoredHolds {
    pub holds: SharedHolds,
    version: Option<String>,
}

impl Cluster {
    pub async fn holds(&self) -> ApiResult<StoredHolds> {
        let read = within(TIMEOUT, self.own::<ConfigMap>().get_opt(NAME)).await;
        let map = self
            .health
            .record_optional("configmaps:get spot-expander-holds", read)?
            .unwrap_or_default();
        let holds = map.data.and_then(|data| serde_json::from_str(data.get(KEY)?).ok());
        Ok(StoredHolds { holds: holds.unwrap_or_default(), version: map.metadata.resource_version })
    }
}

impl Writer {
    /// Returns false if another process has stored the first holds meanwhile.
    pub async fn store_holds(&self, holds: &SharedHolds, over: StoredHolds) -> ApiResult<bool> {
        let version = match over.version {
            // Applying can't be made to fail on an object that exists, so it is created empty.
            None => {
                let created = self
                    .apply_holds("spot-expander-creator", json!({"name": NAME}), json!({}))
                    .await?;
                if created.data.is_some_and(|data| !data.is_empty()) {
                    return Ok(false);
                }
                created.metadata.resource_version
            }
            version => version,
        };
        let metadata = json!({"name": NAME, "resourceVersion": version});
        self.apply_holds("spot-expander", metadata, json!({KEY: json!(holds).to_string()}))
            .await
            .map(|_| true)
    }

    async fn apply_holds(
        &self,
        manager: &str,
        metadata: Value,
        data: Value,
    ) -> ApiResult<ConfigMap> {
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let (api, params) = (self.own::<ConfigMap>(), PatchParams::apply(manager).force());
        let written = within(TIMEOUT, api.patch(NAME, &params, &Patch::Apply(map))).await;
        self.health.record_optional("configmaps:patch spot-expander-holds", written)
    }
}
