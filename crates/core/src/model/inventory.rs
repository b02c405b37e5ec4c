//! The cluster's nodes and pods, with what limits their moves.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Affinity, LabelSelector, Node, NodeName, Pod, sanitize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub nodes: BTreeMap<NodeName, Node>,
    /// None that has finished.
    pub pods: BTreeMap<NamespacedName, Pod>,
    pub pdbs: BTreeMap<NamespacedName, Pdb>,
    /// The volume that each claim is bound to.
    pub claims: BTreeMap<NamespacedName, String>,
    /// Where each volume can be attached.
    pub volumes: BTreeMap<String, Affinity>,
}

impl Inventory {
    /// Where each of a pod's volumes can be attached, if that is known.
    pub fn volumes_of<'a>(
        &'a self,
        name: &'a NamespacedName,
        pod: &'a Pod,
    ) -> impl Iterator<Item = Option<&'a Affinity>> {
        pod.claims.iter().map(|claim| {
            let claim = NamespacedName { namespace: name.namespace.clone(), name: claim.clone() };
            self.volumes.get(self.claims.get(&claim)?)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamespacedName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl NamespacedName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&sanitize(&format!("{}/{}", self.namespace, self.name)))
    }
}

/// A pod disruption budget.
#[derive(Clone, Debug, PartialEq)]
pub struct Pdb {
    pub selector: LabelSelector,
    /// How many evictions it allows now.
    pub allowed: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName {
    /// `None` for our own.
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for PodName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let valid = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
        };
        if !valid(name) || !namespace.is_none_or(valid) {
            return Err("write NAME or NAMESPACE/NAME");
        }
        Ok(Self { namespace: namespace.map(str::to_owned), name: name.to_owned() })
    }
}
