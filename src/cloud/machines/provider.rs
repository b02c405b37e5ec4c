//! The cloud beneath the machines, whose names and error texts they pass on.

use spot_expander_core::model::{Diagnosis, InstanceTypeInfo, ResourceList, quantity};
use spot_expander_core::state::classify;

use crate::cloud::naming::gcp::Shape;
use crate::cloud::naming::{aws, azure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Azure,
    Gcp,
    Other,
}

impl Provider {
    /// From a class's `provider`, or the kind of an infrastructure template.
    pub fn named(name: &str) -> Self {
        let name = name.to_lowercase();
        let known = [("aws", Self::Aws), ("azure", Self::Azure), ("gcp", Self::Gcp)];
        let named = known.into_iter().find(|(prefix, _)| name.starts_with(prefix));
        named.map_or(Self::Other, |(_, provider)| provider)
    }

    /// `declared` is its vCPUs and memory, where the objects give them.
    pub fn machine(self, name: &str, declared: [Option<&str>; 2]) -> InstanceTypeInfo {
        let machine = match self {
            Self::Aws => aws::machine(name, 1),
            Self::Azure => azure::machine(name),
            Self::Gcp => Shape::by_name(name).machine(),
            Self::Other => InstanceTypeInfo::opaque(name),
        };
        let [Some(cpus), Some(bytes)] = declared.map(|amount| amount.and_then(quantity)) else {
            return machine;
        };
        InstanceTypeInfo {
            capacity: ResourceList::new(cpus, bytes / f64::from(1 << 30)),
            ..machine
        }
    }

    pub fn classify(self, message: &str) -> Diagnosis {
        match self {
            Self::Aws => classify::aws(None, message),
            Self::Azure => classify::azure(None, message),
            Self::Gcp => classify::gcp(None, message),
            Self::Other => classify::any(None, message),
        }
    }
}
