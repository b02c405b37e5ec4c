//! What reading groups and withdrawing Machines share.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use spot_expander_core::model::{GroupId, Labels};

use super::api::Api;
use super::cache::MachineCache;
use super::flavour::Flavour;
use super::objects::Found;
use crate::cloud::{Cloud, SetupError, Unlisted, spec_pairs};
use crate::kube::Cluster;

pub struct Machines {
    pub(super) api: Api,
    pub(super) flavour: Flavour,
    /// The auto-discovery spec's other keys.
    pub(super) wanted: Labels,
    pub(super) cache: MachineCache,
    pub(super) groups: Mutex<BTreeMap<GroupId, Found>>,
    pub(super) prices: Unlisted,
}

impl Machines {
    pub fn new(
        flavour: Flavour,
        mut cluster: Cluster,
        specs: &[String],
        prices: Option<Arc<dyn Cloud>>,
    ) -> Result<Self, SetupError> {
        let mut wanted = Labels::new();
        for (index, spec) in specs.iter().enumerate() {
            let syntax = "a single clusterapi:KEY=VALUE[,KEY=VALUE], and none on Gardener";
            let pairs = spec_pairs(spec, "clusterapi:")
                .filter(|_| index == 0 && flavour == Flavour::ClusterApi);
            let pairs = pairs.ok_or_else(|| SetupError::Spec { spec: spec.clone(), syntax })?;
            wanted.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        }
        cluster.namespace = wanted.remove("namespace").unwrap_or(cluster.namespace);
        let api = Api::new(cluster);
        let cache = MachineCache::new(flavour);
        Ok(Self {
            api,
            flavour,
            wanted,
            cache,
            groups: Mutex::default(),
            prices: Unlisted { prices },
        })
    }

    pub(super) fn found(&self, id: &GroupId) -> Option<Found> {
        self.groups.lock().get(id).cloned()
    }
}
