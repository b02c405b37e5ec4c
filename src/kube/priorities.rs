//! The priority expander's config map. Ours carries a fingerprint of what we wrote, so that anyone
//! else's edit shows, and keeps what was there before under a key that cluster-autoscaler ignores.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use spot_expander_core::model::digest;

use super::{Access, Cluster, Writer};
use crate::telemetry::ApiResult;
use crate::timeouts;

const NAME: &str = "cluster-autoscaler-priority-expander";
const KEY: &str = "priorities";
const ORIGINAL: &str = "original-priorities";
const FINGERPRINT: &str = "spot-expander.io/published";

/// The config map as it was read. A write from it fails if it has changed since.
pub struct PriorityConfigMap(Option<ConfigMap>);

impl PriorityConfigMap {
    pub fn priorities(&self) -> Option<&str> {
        self.text(KEY)
    }

    /// It exists, and we were not the last to write its priorities.
    pub fn is_foreign(&self) -> bool {
        let ours = self.priorities().map(fingerprint);
        self.0.as_ref().is_some_and(|map| {
            ours.is_none() || map.annotations().get(FINGERPRINT) != ours.as_ref()
        })
    }

    /// The last priorities that someone else wrote.
    pub fn original(&self) -> Option<&str> {
        self.text(if self.is_foreign() { KEY } else { ORIGINAL })
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.data.as_ref()?.get(key).map(String::as_str)
    }
}

impl Cluster {
    /// Where we only measure our picks against them, and can do without.
    pub async fn their_priorities(&self) -> ApiResult<Option<String>> {
        self.optional_key("configmaps:get cluster-autoscaler-priority-expander", NAME, KEY).await
    }

    pub async fn priorities(&self) -> Option<PriorityConfigMap> {
        self.call("configmaps:get", timeouts::KUBE_CALL, self.own().get_opt(NAME))
            .await
            .map(PriorityConfigMap)
    }
}

impl Writer {
    pub async fn publish(&self, found: &PriorityConfigMap, priorities: &str) -> Option<()> {
        let mut map = found.0.clone().unwrap_or_default();
        map.metadata.name = Some(NAME.into());
        map.annotations_mut().insert(FINGERPRINT.into(), fingerprint(priorities));
        let data = map.data.get_or_insert_default();
        data.insert(KEY.into(), priorities.into());
        if found.is_foreign() {
            data.insert(ORIGINAL.into(), found.original().unwrap_or_default().into());
        }
        if found.0.is_some() {
            return self.replace(&map).await;
        }
        let (api, params) = (self.own(), PostParams::default());
        self.attempt("configmaps:create", NAME, api.create(&params, &map)).await?.map(drop)
    }

    /// Puts back what we took over, or deletes what we created. Returns what it did.
    pub async fn restore_priorities(&self) -> Option<&'static str> {
        if self.allows(Access::ConfigMap("get", NAME)).await == Some(false) {
            return Some("left the priority expander's config map alone, as we may not read it");
        }
        let found = self.priorities().await?;
        let Some(mut map) =
            found.0.clone().filter(|map| map.annotations().contains_key(FINGERPRINT))
        else {
            return Some("left the priority expander's config map alone, as we never wrote it");
        };
        let Some(original) = found.original() else {
            let (api, params) = (self.own::<ConfigMap>(), DeleteParams::default());
            self.call("configmaps:delete", timeouts::KUBE_CALL, api.delete(NAME, &params)).await?;
            return Some("deleted the priority expander's config map, which we had created");
        };
        map.annotations_mut().remove(FINGERPRINT);
        let data = map.data.get_or_insert_default();
        data.remove(ORIGINAL);
        data.insert(KEY.into(), original.into());
        self.replace(&map).await.map(|()| "restored the priority expander's config map")
    }

    async fn replace(&self, map: &ConfigMap) -> Option<()> {
        let (api, params) = (self.own(), PostParams::default());
        self.attempt("configmaps:update", NAME, api.replace(NAME, &params, map)).await?.map(drop)
    }
}

fn fingerprint(text: &str) -> String {
    format!("{:016x}", digest(text))
}
