//! The config maps that outlast our pod, and reach the other replica. A role that may not touch
//! one does without.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Cluster, Writer, within};
use crate::telemetry::ApiResult;
use crate::timeouts;

pub const CONFIG_MAP_READ: &str = "configmaps:get --config-map";

/// A config map with one key.
#[derive(Clone, Copy)]
pub struct SharedMap {
    pub name: &'static str,
    key: &'static str,
    get: &'static str,
    patch: &'static str,
}

impl SharedMap {
    pub const LEDGER: Self = Self {
        name: "spot-expander-ledger",
        key: "ledger",
        get: "configmaps:get spot-expander-ledger",
        patch: "configmaps:patch spot-expander-ledger",
    };
    pub const RECORD: Self = Self {
        name: "spot-expander-record",
        key: "record",
        get: "configmaps:get spot-expander-record",
        patch: "configmaps:patch spot-expander-record",
    };
}

/// As it was read. A write from this fails if it has changed since.
pub struct Stored {
    map: SharedMap,
    /// An empty object until something is stored.
    json: String,
    version: Option<String>,
}

impl Stored {
    pub fn content<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_str(&self.json).map_err(|error| {
            format!("{} is left alone, as it can't be read: {error}", self.map.name)
        })
    }
}

impl Cluster {
    /// One key of a config map, if that has it.
    pub async fn config_file(&self, name: &str, key: &str) -> ApiResult<Option<String>> {
        self.optional_key(CONFIG_MAP_READ, name, key).await
    }

    pub(super) async fn optional_key(
        &self,
        action: &'static str,
        name: &str,
        key: &str,
    ) -> ApiResult<Option<String>> {
        let read = within(timeouts::KUBE_OPTIONAL, self.own::<ConfigMap>().get_opt(name)).await;
        let found = self.health.record_optional(action, read)?;
        Ok(found.and_then(|map| map.data?.remove(key)))
    }

    pub async fn stored(&self, map: SharedMap) -> ApiResult<Stored> {
        let read = within(timeouts::KUBE_OPTIONAL, self.own::<ConfigMap>().get_opt(map.name)).await;
        let found = self.health.record_optional(map.get, read)?.unwrap_or_default();
        let json = found.data.and_then(|mut data| data.remove(map.key)).unwrap_or("{}".into());
        Ok(Stored { map, json, version: found.metadata.resource_version })
    }
}

impl Writer {
    /// Returns false if another process has stored something meanwhile.
    pub async fn store(
        &self,
        content: &impl Serialize,
        Stored { map, version, .. }: Stored,
    ) -> ApiResult<bool> {
        let version = match version {
            // Applying can't be made to fail on an object that exists, so it is created empty.
            None => match self
                .apply(map, "spot-expander-creator", json!({"name": map.name}), json!({}))
                .await?
            {
                Some(created) if created.data.iter().flatten().next().is_none() => {
                    created.metadata.resource_version
                }
                _ => return Ok(false),
            },
            version => version,
        };
        let metadata = json!({"name": map.name, "resourceVersion": version});
        Ok(self
            .apply(
                map,
                "spot-expander",
                metadata,
                json!({map.key: serde_json::to_string(content).unwrap_or_default()}),
            )
            .await?
            .is_some())
    }

    async fn apply(
        &self,
        map: SharedMap,
        manager: &str,
        metadata: Value,
        data: Value,
    ) -> ApiResult<Option<ConfigMap>> {
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let (api, params) = (self.own::<ConfigMap>(), PatchParams::apply(manager).force());
        self.attempt_optional(
            map.patch,
            timeouts::KUBE_OPTIONAL,
            api.patch(map.name, &params, &Patch::Apply(object)),
        )
        .await
    }
}
