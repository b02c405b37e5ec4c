//! Takes our placeholders and marks away, with no watch and no plan.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use spot_expander_core::model::{NodeMarks, PLACEHOLDER};
use spot_expander_core::rebalance::NodePatch;

use super::{Access, SharedMap, Writer, lease, node, peaks};
use crate::timeouts;

const PAGE: u32 = 250;
/// A node can change between our read and our write.
const TRIES: usize = 3;

/// How many of each a sweep changed.
#[derive(Clone, Copy)]
pub struct Swept {
    pub placeholders: usize,
    pub nodes: usize,
}

impl Writer {
    /// Leaves each node with what `keep` does.
    pub async fn sweep(&self, keep: fn(&NodeMarks) -> NodeMarks) -> Option<Swept> {
        Some(Swept { placeholders: self.release_all().await?, nodes: self.unmark_all(keep).await? })
    }

    /// The lease, the decay curves and the record. A role that may not delete them never made them.
    pub async fn delete_own_objects(&self) {
        let params = DeleteParams::default();
        if self.allows(Access::Lease("delete")).await == Some(true) {
            self.attempt(
                "leases:delete",
                lease::NAME,
                self.own::<Lease>().delete(lease::NAME, &params),
            )
            .await;
        }
        for name in [peaks::NAME, SharedMap::RECORD.name] {
            self.delete_config_map(name).await;
        }
    }

    pub async fn delete_config_map(&self, name: &'static str) {
        if self.allows(Access::ConfigMap("delete", name)).await == Some(true) {
            let (api, params) = (self.own::<ConfigMap>(), DeleteParams::default());
            self.attempt("configmaps:delete", name, api.delete(name, &params)).await;
        }
    }

    async fn release_all(&self) -> Option<usize> {
        let (api, ours) = (self.own::<Pod>(), ListParams::default().labels(PLACEHOLDER));
        let placeholders =
            self.call("pods:list", timeouts::KUBE_CALL, api.list_metadata(&ours)).await?.items;
        for placeholder in &placeholders {
            self.release(&super::cache::name(placeholder)).await?;
        }
        Some(placeholders.len())
    }

    async fn unmark_all(&self, keep: fn(&NodeMarks) -> NodeMarks) -> Option<usize> {
        let api = Api::<Node>::all(self.client.clone());
        let (mut query, mut count) = (ListParams::default().limit(PAGE), 0);
        loop {
            let page = self.call("nodes:list", timeouts::KUBE_CALL, api.list(&query)).await?;
            for found in &page.items {
                let from = node::marks(found);
                let patch =
                    NodePatch { node: found.name_any().as_str().into(), to: keep(&from), from };
                if patch.to != patch.from {
                    self.insist(&patch).await?;
                    count += 1;
                }
            }
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() {
                return Some(count);
            }
        }
    }

    async fn insist(&self, patch: &NodePatch) -> Option<()> {
        for _ in 0..TRIES {
            if self.patch_node(patch).await.is_some() {
                return Some(());
            }
        }
        None
    }
}
