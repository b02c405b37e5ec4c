//! Identifiers that come from outside. They are cheap to clone and safe to print.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sanitize;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        name!($(#[$doc])* #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)] $name);
    )*};
}

macro_rules! name {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&sanitize(&self.0))
            }
        }
    };
}

names! {
    /// A node group, as cluster-autoscaler names it.
    GroupId;
    /// A Cluster API or Gardener Machine.
    MachineName;
    /// A Kubernetes Node.
    NodeName;
    /// Such as `m5.large`.
    InstanceType;
    /// Instance types that run on the same hardware, and so tend to run dry together.
    Family;
    /// The account limit that an instance type counts against.
    Quota;
    /// Such as `us-east-1a`.
    Zone;
    /// An address range that machines launch into.
    Subnet;
}

name! {
    /// A machine, by its `spec.providerID` in lower case.
    ///
    /// A Node and its Machine can spell that differently, as `aws:///ZONE/i-1` and
    /// `aws:///REGION/i-1` do. So two are equal if their [names](Self::name) are, unless those are
    /// only numbers, as in a scale set.
    InstanceId
}

impl Zone {
    /// That of a group which names none.
    pub fn any() -> Self {
        "any".into()
    }

    pub fn is_any(&self) -> bool {
        &*self.0 == "any"
    }

    /// A Local or Wavelength Zone, such as `us-west-2-lax-1a`, which has prices of its own.
    pub fn is_aws_edge(&self) -> bool {
        let mut parts = self.0.split('-').skip(2);
        parts.any(|part| part.parse::<u8>().is_ok()) && parts.next().is_some()
    }
}

impl PartialEq for InstanceId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for InstanceId {}

impl PartialOrd for InstanceId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for InstanceId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl Hash for InstanceId {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}

impl GroupId {
    /// Without the path that GCP and Cluster API put before it.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl InstanceId {
    fn key(&self) -> &str {
        let name = self.name();
        if name.bytes().all(|byte| byte.is_ascii_digit()) { &self.0 } else { name }
    }

    /// The cloud's own name for it, such as `i-0abc`.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// How long before it takes the machine its cloud says so.
    pub fn notice_period(&self) -> Duration {
        Duration::from_secs(if self.0.starts_with("aws:") { 120 } else { 30 })
    }

    pub fn is_in(&self, zone: &Zone) -> bool {
        self.0.split('/').any(|part| part == zone.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashSet};

    use super::*;

    #[test]
    fn a_machine_is_found_by_its_nodes_spelling_and_by_no_other_machines() {
        const AZURE: &str = "azure:///subscriptions/s/resourcegroups/g/providers/microsoft.compute";
        let in_set = |set| format!("{AZURE}/virtualmachinescalesets/{set}/virtualmachines/0");
        for (machine, node, same) in [
            ("aws:///eu-west-1/i-1", "aws:///eu-west-1a/i-1", true),
            ("aws:///eu-west-1/i-1", "aws:///eu-west-1a/i-11", false),
            ("gce:///p/z/name", "gce://p/z/name", true),
            ("azure:///westeurope/name", &format!("{AZURE}/virtualmachines/name"), true),
            ("openstack:///region/8a-1b", "openstack:///8a-1b", true),
            (&in_set("a"), &in_set("a"), true),
            (&in_set("a"), &in_set("b"), false),
        ] {
            let (machine, node) = (InstanceId::from(machine), InstanceId::from(node));
            assert_eq!(HashSet::from([machine.clone()]).contains(&node), same, "{node}");
            assert_eq!(BTreeSet::from([machine]).contains(&node), same, "{node}");
        }
    }
}
