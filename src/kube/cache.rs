//! An [`Inventory`] that follows the cluster, for as long as it is kept.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use spot_expander_core::model::{Inventory, NamespacedName};

use super::node_cache::{NodeCache, file};
use super::pod::PodReader;
use super::{Cluster, placement};

const KINDS: usize = 4;

pub struct ClusterCache {
    pub inventory: Inventory,
    nodes: Arc<NodeCache>,
    changes: BoxStream<'static, Change>,
    /// The kinds that are listed in full.
    whole: HashSet<&'static str>,
    pods: PodReader,
}

#[expect(clippy::large_enum_variant, reason = "only one exists at a time")]
enum Change {
    Pod(Event<Pod>),
    Pdb(Event<PodDisruptionBudget>),
    Claim(Event<PersistentVolumeClaim>),
    Volume(Event<PersistentVolume>),
}

impl ClusterCache {
    pub fn new(cluster: &Cluster) -> Self {
        let running = "status.phase!=Succeeded,status.phase!=Failed";
        let changes: [_; KINDS] = [
            cluster.watch("pods:list,watch", running).map(Change::Pod).boxed(),
            cluster.watch("poddisruptionbudgets:list,watch", "").map(Change::Pdb).boxed(),
            cluster.watch("persistentvolumeclaims:list,watch", "").map(Change::Claim).boxed(),
            cluster.watch("persistentvolumes:list,watch", "").map(Change::Volume).boxed(),
        ];
        Self {
            inventory: Inventory::default(),
            nodes: Arc::clone(&cluster.nodes),
            changes: stream::select_all(changes).boxed(),
            whole: HashSet::new(),
            pods: PodReader::new(&cluster.namespace),
        }
    }

    /// Takes in changes for this long, and returns whether the inventory is then whole.
    pub async fn follow(&mut self, time: Duration) -> bool {
        let mut changes =
            std::pin::pin!(self.changes.by_ref().take_until(tokio::time::sleep(time)));
        let Inventory { nodes, pods, pdbs, claims, volumes } = &mut self.inventory;
        let bound = |claim: &PersistentVolumeClaim| claim.spec.as_ref()?.volume_name.clone();
        let reach = |volume: &PersistentVolume| Some(placement::reach(volume));
        while let Some(change) = changes.next().await {
            let (kind, whole) = match change {
                Change::Pod(event) => ("pods", file(pods, event, name, |pod| self.pods.read(pod))),
                Change::Pdb(event) => ("pdbs", file(pdbs, event, name, placement::pdb)),
                Change::Claim(event) => ("claims", file(claims, event, name, bound)),
                Change::Volume(event) => {
                    ("volumes", file(volumes, event, ResourceExt::name_any, reach))
                }
            };
            _ = if whole { self.whole.insert(kind) } else { self.whole.remove(kind) };
        }
        self.nodes.copy().map(|copy| *nodes = copy).is_some() && self.whole.len() == KINDS
    }
}

pub(super) fn name(object: &impl ResourceExt) -> NamespacedName {
    NamespacedName::new(&object.namespace().unwrap_or_default(), &object.name_any())
}
