//! Identifiers that come from outside. They are cheap to clone and safe to print.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sanitize;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
    )*};
}

names! {
    /// A node group, as cluster-autoscaler names it.
    GroupId;
    /// A machine, by its Node's `spec.providerID` in lower case.
    InstanceId;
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

impl InstanceId {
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
